#include "tests/random/generator.h"

const step_kind op_steps[] = {{0}};
