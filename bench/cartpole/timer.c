/* Loops that call the two C contenders, so that compare.py times them without Python in between. */
#include "cartpole.h"

int repeat_kiln(long runs, const double *start, const double *forces, double *cost, double *gradient);
int kiln_curvature(const double *start, const double *forces, const double *direction, double *product);

typedef int casadi_function(const double **arguments, double **results, long long *integers, double *reals, int memory);
int repeat_casadi(long runs, casadi_function *function, const double **arguments, double **results, long long *integers,
                  double *reals);

static int set_up(cartpole_instance *model) {
    static _Alignas(CARTPOLE_ALIGNMENT) char memory[CARTPOLE_TOTAL_BYTES(1)];
    *model = cartpole_instance_in(memory, NULL);
    return cartpole_init(model, 0);
}

int repeat_kiln(long runs, const double *start, const double *forces, double *cost, double *gradient) {
    cartpole_instance model;
    int status = set_up(&model);
    for (long i = 0; i < runs && !status; i++)
        status = cartpole_gradient(&model, start, forces, forces, cost, gradient);
    return status;
}

int kiln_curvature(const double *start, const double *forces, const double *direction, double *product) {
    cartpole_instance model;
    int status = set_up(&model);
    return status ? status : cartpole_curvature(&model, start, forces, direction, product);
}

int repeat_casadi(long runs, casadi_function *function, const double **arguments, double **results, long long *integers,
                  double *reals) {
    int status = 0;
    for (long i = 0; i < runs && !status; i++) status = function(arguments, results, integers, reals, 0);
    return status;
}
