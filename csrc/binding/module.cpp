// The Python module: programs (program.h), their launchers, and what the planner asks of the
// kernels.
#include <pybind11/stl.h>

#include "binding/program.h"

namespace fl {
namespace {

void define(py::module_& module) {
  auto program = define_program(module);
  FL_LAUNCHER(cholesky_thread);
  FL_LAUNCHER(cholesky_warp);
  FL_LAUNCHER(cholesky_block);
  FL_LAUNCHER(cholesky_tiles);
  FL_LAUNCHER(cholesky_panels);
  FL_LAUNCHER(cholesky_update);
  FL_LAUNCHER(cholesky_pivoted);
  FL_LAUNCHER(solve_thread);
  FL_LAUNCHER(solve_warp);
  FL_LAUNCHER(solve_vectors);
  FL_LAUNCHER(solve_vector_groups);
  FL_LAUNCHER(solve_tiles);
  FL_LAUNCHER(lu_thread);
  FL_LAUNCHER(lu_lanes);
  FL_LAUNCHER(lu_warp);
  FL_LAUNCHER(lu_block);
  FL_LAUNCHER(lu_panel);
  FL_LAUNCHER(lu_tall_panel);
  FL_LAUNCHER(lu_determinants);
  FL_LAUNCHER(conjugate_cofactors);
  FL_LAUNCHER(row_order);
  FL_LAUNCHER(unpack_lu);
  FL_LAUNCHER(permute_rows);
  FL_LAUNCHER(copy_tiles);
  FL_LAUNCHER(eigh_thread_jacobi);
  FL_LAUNCHER(eigh_lanes_ql);
  FL_LAUNCHER(eigh_block_jacobi);
  FL_LAUNCHER(eigh_large);
  FL_LAUNCHER(hermitian_copy);
  FL_LAUNCHER(subspace_probe);
  FL_LAUNCHER(subspace_begin);
  FL_LAUNCHER(subspace_review);
  FL_LAUNCHER(subspace_finish);
  FL_LAUNCHER(qr_lane_group);
  FL_LAUNCHER(qr_block);
  FL_LAUNCHER(qr_large);
  FL_LAUNCHER(svd_thread);
  FL_LAUNCHER(polar_thread);
  FL_LAUNCHER(svd_lanes);
  FL_LAUNCHER(qdwh_schedule);
  FL_LAUNCHER(qdwh_judge);
  FL_LAUNCHER(svd_graded);
  FL_LAUNCHER(svd_finish);
  FL_LAUNCHER(svd_take_leading);
  FL_LAUNCHER(turn_graded_rows);
  FL_LAUNCHER(swap_turned_bases);
  FL_LAUNCHER(orient);
  FL_LAUNCHER(eig_small);
  FL_LAUNCHER(expm_small);
  FL_LAUNCHER(expm_lower_degree);
  FL_LAUNCHER(expm_count);
  FL_LAUNCHER(expm_terms);
  FL_LAUNCHER(expm_add);
  FL_LAUNCHER(expm_square);
  FL_LAUNCHER(lstsq_small);
  FL_LAUNCHER(lstsq_gram_schmidt);
  FL_LAUNCHER(bound_ranks);
  FL_LAUNCHER(judge_ranks);
  FL_LAUNCHER(count_pivots);
  FL_LAUNCHER(truncate_values);
  FL_LAUNCHER(gemm_small);
  FL_LAUNCHER(gemm_tiles);
  FL_LAUNCHER(gemm_widening);
  FL_LAUNCHER(gemm_sm90);
  FL_LAUNCHER(gemm_of_like_signs);
  FL_LAUNCHER(mend_extremes);
  FL_LAUNCHER(congruence_by_factor);
  FL_LAUNCHER(congruence_by_vectors);
  FL_LAUNCHER(tabulate);
  FL_LAUNCHER(weigh_pairs);
  FL_LAUNCHER(eigh_gradient);
  FL_LAUNCHER(svd_gradient);
  FL_LAUNCHER(polar_gradient);
  FL_LAUNCHER(qr_gradient);
  FL_LAUNCHER(find_vector_terms);
  FL_LAUNCHER(divide_by_gaps);
  FL_LAUNCHER(add_outside);
  FL_LAUNCHER(rotate_phases);
  FL_LAUNCHER(find_failures);
  FL_LAUNCHER(expose_failures);
  FL_LAUNCHER(copy);
  FL_LAUNCHER(scale);
  FL_LAUNCHER(convert);
  FL_LAUNCHER(clear);
  FL_LAUNCHER(mirror);
  FL_LAUNCHER(column_sums);

  module.def("device_properties", [](int device, uintptr_t stream) {
    const DeviceGuard guard(device);
    const DeviceProperties found = device_properties(reinterpret_cast<Stream>(stream));
    return std::tuple(found.multiprocessors, found.shared_bytes, found.warpgroups,
                      found.capability);
  });
  module.def("stream_multiprocessors", [](int device, uintptr_t stream) {
    const DeviceGuard guard(device);
    return stream_multiprocessors(reinterpret_cast<Stream>(stream));
  });
  module.def("stage_shape", [](int dtype, int size, int threads, int side, int groups, int shared,
                               bool clustered) {
    const StageShape found =
        stage_shape(Dtype(dtype), {size, threads, side, groups, shared, clustered});
    return std::tuple(found.most_rows, found.register_rows, found.shared_bytes);
  });
  module.attr("BUILD") = FL_BUILD;
  module.attr("MOST_DIMENSIONS") = kMostDimensions;
  module.attr("VALUE_TERMS_BYTES") = kValueTermsBytes;
  module.attr("VECTOR_TERMS_BYTES") = kVectorTermsBytes;
  module.attr("PANEL_SLOT_BYTES") = kPanelSlotBytes;

  module.attr("LANCZOS_STEPS") = kLanczosSteps;
  module.attr("MOST_DEGREE") = kMostDegree;
  module.attr("SUBSPACE_STATE_BYTES") = kSubspaceStateBytes;
  module.attr("SINGLE_QDWH_STEPS") = kSingleQdwhSteps;
  module.attr("DOUBLE_QDWH_STEPS") = kDoubleQdwhSteps;
  module.attr("STREAMED_PANEL") = kStreamedPanel;
}

}  // namespace
}  // namespace fl

PYBIND11_MODULE(FL_MODULE, module) { fl::define(module); }
