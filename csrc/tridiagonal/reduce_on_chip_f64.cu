#include "tridiagonal/reduce_on_chip.cuh"

template struct fl::OnChip<double>;
