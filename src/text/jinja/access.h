// Dots, brackets and slices. What is not there is undefined; asking an undefined value is an Error.
#pragma once

#include "text/jinja/value.h"

namespace headrace::text::jinja {

// `object.name` prefers a method to a key, so `schema.items` is never the key "items".
Value get_attribute(const Value& object, const Value& name);

// `object[key]` prefers the key.
Value get_item(const Value& object, const Value& key);

// A bound may be omitted or None.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace headrace::text::jinja
