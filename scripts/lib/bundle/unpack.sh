# shellcheck shell=sh
# Sets `programs` to the folder that holds the programs of the bundle in `bundle`, unpacking them
# on first use. They go in the user's cache, because the bundle may be read-only.

id=$(cat "${bundle:?}/programs.id")
cache=${XDG_CACHE_HOME:-${HOME:-/nonexistent}/.cache}/headrace
mkdir -p "$cache" 2>/dev/null && [ -w "$cache" ] || cache=$(mktemp -d)
programs=$cache/bundle-$id
if [ ! -d "$programs" ]; then
  draft=$(mktemp -d "$cache/unpacking-XXXXXX")
  tar -xzf - --no-same-owner -C "$draft" <"$bundle/programs.tar.gz"
  # Another run may have got there first.
  mv -T "$draft" "$programs" 2>/dev/null || rm -rf "$draft"
fi
