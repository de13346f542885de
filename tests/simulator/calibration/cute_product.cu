// One tile of a product, with every descriptor and every place in tensor memory chosen by CuTe.

#include <cute/tensor.hpp>
#include <cute/arch/tmem_allocator_sm100.hpp>
#include <cutlass/arch/barrier.h>

using namespace cute;

template <class Source, class Target>
__device__ void copy_together(Source const &source, Target &&target) {
#pragma unroll 1
  for (int i = threadIdx.x; i < size(source); i += blockDim.x) target(i) = source(i);
}

// out[m, n] = the sum of a[m, k] b[n, k], all with rows contiguous.
template <int K, class AtomA, class AtomB, class Load, class Instruction>
__device__ void multiply(Instruction instruction, void const *a, void const *b, void *out) {
  auto mma = make_tiled_mma(instruction);
  using Mma = decltype(mma);
  using A = typename Mma::ValTypeA;
  using B = typename Mma::ValTypeB;
  using D = typename Mma::ValTypeD;
  auto m = tile_size<0>(mma);
  auto n = tile_size<1>(mma);
  auto a_shape = make_shape(m, Int<K>{});
  auto b_shape = make_shape(n, Int<K>{});
  auto a_layout = UMMA::tile_to_mma_shape(AtomA{}, partition_shape_A(mma, a_shape));
  auto b_layout = UMMA::tile_to_mma_shape(AtomB{}, partition_shape_B(mma, b_shape));

  __shared__ alignas(1024) A a_storage[cosize_v<decltype(a_layout)>];
  __shared__ alignas(1024) B b_storage[cosize_v<decltype(b_layout)>];
  __shared__ uint64_t done;
  __shared__ uint32_t address;

  auto whole = mma.get_slice(0);
  auto a_shared = make_tensor(make_smem_ptr(&a_storage[0]), a_layout);
  auto b_shared = make_tensor(make_smem_ptr(&b_storage[0]), b_layout);
  auto a_global = make_tensor(static_cast<A const *>(a), a_shape, LayoutRight{});
  auto b_global = make_tensor(static_cast<B const *>(b), b_shape, LayoutRight{});
  auto out_global = make_tensor(static_cast<D *>(out), make_shape(m, n), LayoutRight{});
  copy_together(whole.partition_A(a_global), a_shared);
  copy_together(whole.partition_B(b_global), b_shared);
  auto result = whole.partition_C(out_global);

  TMEM::Allocator1Sm allocator;
  bool is_first_warp = threadIdx.x < 32;
  if (is_first_warp) allocator.allocate(256, &address);
  if (threadIdx.x == 0) initialize_barrier(done, 1);
  __syncthreads();

  auto left = whole.make_fragment_A(a_shared);
  auto right = whole.make_fragment_B(b_shared);
  auto total = whole.make_fragment_C(result);
  total.data() = address;
  if (is_first_warp) {
    mma.accumulate_ = UMMA::ScaleOut::Zero;
    for (int step = 0; step < size<2>(left); ++step) {
      gemm(mma, left(_, _, step), right(_, _, step), total);
      mma.accumulate_ = UMMA::ScaleOut::One;
    }
    cutlass::arch::umma_arrive(&done);
  }
  wait_barrier(done, 0);

  auto load = make_tmem_copy(Load{}, total);
  auto mine = load.get_slice(threadIdx.x);
  auto places = mine.partition_D(result);
  auto values = make_tensor<D>(shape(places));
  copy(load, mine.partition_S(total), values);
  cutlass::arch::fence_view_async_tmem_load();
  copy(values, places);
  __syncthreads();
  if (is_first_warp) allocator.free(address, 256);
}
