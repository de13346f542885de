# Rewritten by `--tune`.
fla.block_pointers:
  chunk_bwd_kernel_dqkwg(16, 128, 128, 64, 128, 128, True, False, True, False): num_warps=4 num_stages=3
  chunk_bwd_kernel_dv_local(16, 128, 128, 64, 128, 128, True): num_warps=2 num_stages=2
  chunk_fwd_kernel_o(16, 128, 128, 64, False): BK=64 BV=64 num_warps=4 num_stages=3
  chunk_gated_delta_rule_bwd_kernel_dhu_blockdim64(16, 128, 128, 64, True, False, False): BV=64 num_warps=4 num_stages=3
  chunk_gated_delta_rule_fwd_kernel_h_blockdim64(16, 128, 128, 64, False, False): BV=64 num_warps=4 num_stages=3
  chunk_local_cumsum_scalar_kernel(2, 16, 64, False, False): num_warps=1 num_stages=3
  chunk_local_cumsum_scalar_kernel(2, 16, 64, False, True): num_warps=1 num_stages=3
  chunk_scaled_dot_kkt_fwd_kernel(16, 128, 64, False): BK=64 num_warps=4 num_stages=3
  l2norm_bwd_kernel(128, 2): BT=8 num_warps=4 num_stages=3
  l2norm_fwd_kernel(128, 2): BT=8 num_warps=1 num_stages=3
  merge_16x16_to_64x64_inverse_kernel(16, 64, False): DOT_PRECISION=ieee num_warps=2 num_stages=2
  prepare_wy_repr_bwd_kernel(16, 128, 128, 64, 64, 64, False): num_warps=4 num_stages=3
  recompute_w_u_fwd_kernel(16, 128, 128, 64, 64, 64, False): num_warps=4 num_stages=3
fla.delta_rule:
  chunk_bwd_kernel_dqkwg(16, 16, 128, 128, 64, 128, 128, False, False, True, False): num_warps=4 num_stages=3
  chunk_bwd_kernel_dv_local(16, 16, 128, 128, 64, 128, 128, False): num_warps=4 num_stages=3
  chunk_fwd_kernel_o(16, 16, 128, 128, 64, False): BK=64 BV=64 num_warps=4 num_stages=3
  chunk_gated_delta_rule_bwd_kernel_dhu_blockdim64(16, 16, 128, 128, 64, False, False): BV=64 num_warps=4 num_stages=3
  chunk_gated_delta_rule_fwd_kernel_h_blockdim64(16, 16, 128, 128, 64, False): BV=64 num_warps=4 num_stages=3
  chunk_scaled_dot_kkt_fwd_kernel(16, 16, 128, 64, False): BK=128 num_warps=8 num_stages=3
  l2norm_bwd_kernel(128, 2): BT=8 num_warps=2 num_stages=3
  l2norm_fwd_kernel(128, 2): BT=8 num_warps=1 num_stages=3
  merge_16x16_to_64x64_inverse_kernel(16, 64, False): DOT_PRECISION=ieee num_warps=2 num_stages=2
  prepare_wy_repr_bwd_kernel(16, 128, 128, 64, 64, 64, False): num_warps=2 num_stages=2
  recompute_w_u_fwd_kernel(16, 128, 128, 64, 64, 64, False): num_warps=8 num_stages=3
fla.gated_delta_rule:
  chunk_fwd_kernel_o(16, 16, 128, 128, 64, False): BK=64 BV=64 num_warps=4 num_stages=3
  chunk_gated_delta_rule_fwd_kernel_h_blockdim64(16, 16, 128, 128, 64, False): BV=64 num_warps=4 num_stages=3
  chunk_gated_delta_rule_fwd_kkt_solve_kernel(16, 16, 128, 16): BK=32 num_warps=1 num_stages=3
  chunk_local_cumsum_scalar_kernel(2, 16, 64, False, False): num_warps=1 num_stages=3
  l2norm_fwd_kernel(128, 2): BT=8 num_warps=1 num_stages=3
  recompute_w_u_fwd_kernel(16, 16, 128, 128, 64, 64, 64, False): num_warps=4 num_stages=3
fla.gla:
  chunk_bwd_kernel_dh(64, False, True, False, False, 128, 128): BK=64 BV=64 num_warps=8 num_stages=3
  chunk_fwd_kernel_h(64, False, True, False, False, 128, 128): BK=64 BV=64 num_warps=4 num_stages=3
  chunk_gla_bwd_kernel_dA(64, 64): num_warps=4 num_stages=3
  chunk_gla_bwd_kernel_dv(64, False, 128, 128): BK=64 BV=64 num_warps=4 num_stages=3
  chunk_gla_bwd_kernel_inter(64, False, 128, 128): BK=32 BV=64 num_warps=2 num_stages=2
  chunk_gla_bwd_kernel_intra(64, 4, 64): num_warps=1 num_stages=2
  chunk_gla_fwd_A_kernel_intra_sub_inter(16): BK=32 num_warps=1 num_stages=2
  chunk_gla_fwd_A_kernel_intra_sub_intra(128, 64): num_warps=2 num_stages=2
  chunk_gla_fwd_kernel_o(64, 16, False, 128, 128): BK=64 BV=128 num_warps=8 num_stages=3
  chunk_local_cumsum_vector_kernel(2, 16, 128, 64, False, False): BS=32 num_warps=2 num_stages=3
fla.kda:
  chunk_gated_delta_rule_bwd_kernel_dhu_blockdim64(16, 16, 128, 128, 64, False, False): BV=64 num_warps=4 num_stages=3
  chunk_gated_delta_rule_fwd_kernel_h_blockdim64(16, 16, 128, 128, 64, False): BV=64 num_warps=4 num_stages=3
  chunk_gla_fwd_kernel_o(64, 16, False, 128, 128): BK=64 BV=128 num_warps=8 num_stages=3
  chunk_kda_bwd_kernel_dAv(16, 16, 128, 128, 64, 128, 128): num_warps=4 num_stages=3
  chunk_kda_bwd_kernel_intra(32, 4, 64, 16): num_warps=1 num_stages=2
  chunk_kda_bwd_kernel_wy_dqkg_fused(64, 16, False, 128, 128): BK=64 BV=64 num_warps=4 num_stages=3
  chunk_kda_fwd_kernel_inter_solve_fused(16, 16, 128, 64, 16, 4): BK=32 num_warps=1 num_stages=3
  chunk_kda_fwd_kernel_intra_token_parallel(128, 16, 16): BH=2 num_warps=1 num_stages=3
  chunk_local_cumsum_vector_kernel(2, 16, 128, 64, False, False): BS=64 num_warps=4 num_stages=3
  chunk_local_cumsum_vector_kernel(2, 16, 128, 64, False, True): BS=64 num_warps=4 num_stages=3
  l2norm_bwd_kernel(128, 2): BT=8 num_warps=1 num_stages=3
  l2norm_fwd_kernel(128, 2): BT=8 num_warps=1 num_stages=3
  recompute_w_u_fwd_kda_kernel(16, 16, 128, 128, 64, 64, 64, False): num_warps=4 num_stages=3
fla.others:
  chunk_bwd_kernel_dh(64, False, False, False, False, 128, 128): BK=64 BV=64 num_warps=8 num_stages=3
  chunk_bwd_kernel_dqkwg(16, 16, 128, 128, 64, 128, 128, False, True, False, False): num_warps=4 num_stages=3
  chunk_bwd_kernel_dv(16, 16, 128, 128, 64, 128, 128, False, True, False): num_warps=4 num_stages=3
  chunk_fwd_kernel_h(64, False, False, False, False, 128, 128): BK=64 BV=64 num_warps=4 num_stages=3
  chunk_fwd_kernel_o(16, 16, 128, 128, 64, False): BK=64 BV=64 num_warps=4 num_stages=3
  chunk_hgrn_bwd_kernel_h(2048): BD=128 num_warps=2 num_stages=3
  chunk_hgrn_fwd_kernel_h(2048): BD=128 num_warps=2 num_stages=3
inductor.flex:
  52994c: XBLOCK=32 num_warps=2 num_stages=1
inductor.gpt:
  09559f: XBLOCK=512 num_warps=8 num_stages=1
  '321168': XBLOCK=1024 num_warps=4 num_stages=1
  35d30b: XBLOCK=64 YBLOCK=64 num_warps=8 num_stages=1
  49c6b8: XBLOCK=32 num_warps=2 num_stages=1
  4f3c08: XBLOCK=128 num_warps=4 num_stages=1
  619a13: XBLOCK=1024 num_warps=4 num_stages=1
  6588f8: XBLOCK=1024 num_warps=4 num_stages=1
  '670973': XBLOCK=1024 num_warps=4 num_stages=1
  74635b: XBLOCK=1024 num_warps=4 num_stages=1
  d773ef: XBLOCK=1024 num_warps=4 num_stages=1
  da42dc: XBLOCK=1024 num_warps=4 num_stages=1
  de38d9: XBLOCK=512 num_warps=8 num_stages=1
inductor.llama:
  054ae0: XBLOCK=2 R0_BLOCK=1024 num_warps=8 num_stages=1
  0bfe60: XBLOCK=1024 num_warps=4 num_stages=1
  2bb53e: XBLOCK=1024 num_warps=4 num_stages=1
  305bc1: XBLOCK=1024 num_warps=4 num_stages=1
  3464d5: XBLOCK=1024 num_warps=4 num_stages=1
  4e8d38: XBLOCK=512 num_warps=8 num_stages=1
  7bfe82: XBLOCK=1024 num_warps=4 num_stages=1
  7eee3f: XBLOCK=1024 num_warps=4 num_stages=1
  89e05c: XBLOCK=1024 num_warps=4 num_stages=1
  b5d49a: XBLOCK=1024 num_warps=4 num_stages=1
  d3c6b2: XBLOCK=1024 num_warps=4 num_stages=1
inductor.resnet:
  06c400: XBLOCK=512 num_warps=8 num_stages=1
  15656a: XBLOCK=1024 num_warps=4 num_stages=1
  2b1b5b: XBLOCK=1024 num_warps=4 num_stages=1
  3cf401: XBLOCK=1024 num_warps=4 num_stages=1
  '533914': XBLOCK=512 num_warps=4 num_stages=1
  '563673': XBLOCK=256 num_warps=4 num_stages=1
  5896c9: XBLOCK=64 R0_BLOCK=64 num_warps=16 num_stages=1
  5ebcc8: XBLOCK=1024 num_warps=4 num_stages=1
  66b374: XBLOCK=512 num_warps=8 num_stages=1
  '867404': XBLOCK=128 num_warps=4 num_stages=1
  b70e9a: XBLOCK=1024 num_warps=4 num_stages=1
tutorials.attention:
  _attn_fwd(4096, 128): BLOCK_M=64 BLOCK_N=32 num_warps=4 num_stages=3
  _attn_fwd(4096, 64): BLOCK_M=128 BLOCK_N=64 num_warps=4 num_stages=3
  _attn_fwd_tma(4096, 128, False): BLOCK_M=128 BLOCK_N=128 num_warps=8 num_stages=3
tutorials.grouped_matmul:
  grouped_matmul_kernel(4): BLOCK_SIZE_M=128 BLOCK_SIZE_N=128 BLOCK_SIZE_K=64 NUM_SM=132 num_warps=4 num_stages=3
  grouped_matmul_tma_kernel(4): BLOCK_SIZE_M=128 BLOCK_SIZE_N=256 BLOCK_SIZE_K=64 num_warps=8 num_stages=3
tutorials.matmul:
  matmul_kernel(4096, 4096, 4096): BLOCK_SIZE_M=128 BLOCK_SIZE_N=256 BLOCK_SIZE_K=64 GROUP_SIZE_M=8 num_warps=8 num_stages=3
  matmul_kernel(4096, 8192, 4096): BLOCK_SIZE_M=128 BLOCK_SIZE_N=128 BLOCK_SIZE_K=64 GROUP_SIZE_M=8 num_warps=4 num_stages=3
  matmul_kernel_descriptor_persistent(4096, 8192, 4096, False, True): BLOCK_SIZE_M=128 BLOCK_SIZE_N=256 BLOCK_SIZE_K=64 GROUP_SIZE_M=8 EPILOGUE_SUBTILE=True num_warps=8 num_stages=3
  matmul_kernel_persistent(4096, 8192, 4096): BLOCK_SIZE_M=128 BLOCK_SIZE_N=256 BLOCK_SIZE_K=64 GROUP_SIZE_M=8 num_warps=8 num_stages=3
  matmul_kernel_tma(4096, 8192, 4096, False): BLOCK_SIZE_M=128 BLOCK_SIZE_N=128 BLOCK_SIZE_K=64 GROUP_SIZE_M=8 num_warps=4 num_stages=3
  matmul_kernel_tma_persistent(4096, 8192, 4096, False): BLOCK_SIZE_M=128 BLOCK_SIZE_N=256 BLOCK_SIZE_K=64 GROUP_SIZE_M=8 EPILOGUE_SUBTILE=True num_warps=8 num_stages=3
