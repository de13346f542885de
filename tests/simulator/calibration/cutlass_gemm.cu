// CUTLASS's own GEMM kernel, as its builder assembles it: TMA, warps with roles, and clusters.
// The macros give its types and shapes. As a shared library, this makes the kernel's parameter.

#include <cutlass/cutlass.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using namespace cute;
namespace layout = cutlass::layout;
namespace mainloops = cutlass::gemm::collective;
namespace epilogues = cutlass::epilogue::collective;

using Sm100 = cutlass::arch::Sm100;
using TileShape = Shape<Int<TILE_M>, Int<TILE_N>, Int<TILE_K>>;
using ClusterShape = Shape<Int<CLUSTER_M>, Int<CLUSTER_N>, _1>;
using Class = conditional_t<
    SCALED, cutlass::arch::OpClassBlockScaledTensorOp, cutlass::arch::OpClassTensorOp>;

using Epilogue = epilogues::CollectiveBuilder<
    Sm100, Class, TileShape, ClusterShape, epilogues::EpilogueTileAuto, float, float,
    void, layout::RowMajor, 4, float, layout::RowMajor, 4,
    cutlass::epilogue::EPILOGUE>::CollectiveOp;
using Mainloop = mainloops::CollectiveBuilder<
    Sm100, Class, ELEMENT, layout::RowMajor, 32, ELEMENT, layout::ColumnMajor, 32, float,
    TileShape, ClusterShape, mainloops::StageCount<3>, cutlass::gemm::SCHEDULE>::CollectiveOp;
using Kernel = cutlass::gemm::kernel::GemmUniversal<
    Shape<int, int, int, int>, Mainloop, Epilogue, cutlass::gemm::StaticPersistentScheduler>;

extern "C" __global__ void gemm(__grid_constant__ Kernel::Params const params) {
  extern __shared__ __align__(1024) char shared[];
  Kernel{}(params, shared);
}

struct Launch {
  int grid[3], threads, shared_bytes, size;
  char params[4096];
};

static decltype(&cuTensorMapEncodeTiled) encode;

extern "C" CUresult cuTensorMapEncodeTiled(
    CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
    cuuint64_t const *dims, cuuint64_t const *strides, cuuint32_t const *box,
    cuuint32_t const *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
    CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return encode(
      map, type, rank, address, dims, strides, box, steps, interleave, swizzle, promotion, fill);
}

template <class Pointer>
void point(Pointer &pointer, void *address) {
  pointer = static_cast<Pointer>(address);
}

extern "C" void prepare(
    Launch *launch, decltype(encode) encoder, int m, int n, int k, void **arrays) {
  encode = encoder;
  Kernel::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm, {m, n, k, 1}};
  point(arguments.mainloop.ptr_A, arrays[0]);
  point(arguments.mainloop.ptr_B, arrays[1]);
  point(arguments.epilogue.ptr_D, arrays[2]);
  get<0>(arguments.mainloop.dA) = get<0>(arguments.mainloop.dB) = k;
  get<0>(arguments.epilogue.dD) = n;
#if SCALED
  using Scales = Mainloop::Sm1xxBlkScaledConfig;
  point(arguments.mainloop.ptr_SFA, arrays[3]);
  point(arguments.mainloop.ptr_SFB, arrays[4]);
  arguments.mainloop.layout_SFA = Scales::tile_atom_to_shape_SFA(arguments.problem_shape);
  arguments.mainloop.layout_SFB = Scales::tile_atom_to_shape_SFB(arguments.problem_shape);
#endif
  arguments.hw_info.sm_count = CLUSTER_M * CLUSTER_N;  // so that one cluster takes every tile
  auto params = Kernel::to_underlying_arguments(arguments, nullptr);
  dim3 grid = Kernel::get_grid_shape(params);
  *launch = {{int(grid.x), int(grid.y), int(grid.z)}, int(Kernel::get_block_shape().x),
             Kernel::SharedStorageSize, sizeof params};
  memcpy(launch->params, &params, sizeof params);
}
