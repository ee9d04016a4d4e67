#include "tests/random/generator.h"

const step_kind transform_steps[] = {{0}};
