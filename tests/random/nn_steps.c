#include "tests/random/generator.h"

const step_kind nn_steps[] = {{0}};
