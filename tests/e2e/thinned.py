"""Servers with SpecPrefill, and what they chose."""

import re

from harness import Server


def thinning_server(model, draft, *flags, threshold=200, **options):
    flags = ("--specprefill", draft, "--specprefill-threshold", threshold, *flags)
    return Server(model, "--log-level", "debug", *flags, **options)


def choices(server):
    """The indices that were kept of each thinned prompt so far."""
    return [
        [i for a, b in re.findall(r"(\d+)-(\d+)", line) for i in range(int(a), int(b) + 1)]
        for line in re.findall(r"SpecPrefill weighed .* keeps(.*)", server.log)
    ]
