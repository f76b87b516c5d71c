"""GELU's constants, which `cuda/epilogue.cuh` has too. Only `accelerate` fuses it, in float32.

x·Φ(x) is max(x, 0) − |x|·Φ(−|x|), and the logarithm of that tail is nearly a parabola.
"""

import math

# A minimax fit of log₂ Φ(−d) for 0 ≤ d ≤ REACH, lowest power first. GELU errs by under 5e-8.
LOG2_OF_TAIL = (
    -0.99999951,
    -1.1511243,
    -0.459069786,
    -0.0528884919,
    0.00760922516,
    -0.000544446219,
    -2.05239819e-05,
    5.01080557e-06,
)
REACH = 6.0
# The other GELU is x·(1 + tanh(LINEAR·x + CUBIC·x³))/2.
LINEAR = math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR
