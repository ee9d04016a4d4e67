/* Kiln for C++17: owning handles, operators, lambdas and exceptions over the C API. See docs/cpp.md. */
#pragma once
#include "kiln/cpp/extern.hpp"
#include "kiln/cpp/models.hpp"
#include "kiln/cpp/operators.hpp"
#include "kiln/cpp/run.hpp"
#include "kiln/cpp/transform.hpp"
