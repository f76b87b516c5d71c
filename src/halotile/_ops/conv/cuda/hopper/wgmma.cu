// A dense layer on Hopper (sm_90a), as an implicit matrix product. tiles.cuh has the -D values.
//
// Blocks are persistent, and their warps have roles. Two warpgroups multiply. In the third, one
// thread loads patches of the input, one loads weights, and one for each consumer stores results.
// They use TMA. copy.cuh has the way for arrays that it cannot reach.
//
//   block     (384, 1, 1)
//   grid      (at most one block for each multiprocessor, 1, 1)
//   cluster   (the blocks that share each tile's K, 1, 1). Above 1, a cluster has only one tile.
#include "copy_input.cuh"
#include "copy_result.cuh"
#include "multiply_parts.cuh"
#include "split.cuh"

// The block's shared memory, as `params` lays it out.
struct Shared {
  unsigned char* bytes;
  uint32 address;
  const Params& params;

  __device__ Ring patches() const { return {address, params.patches}; }
  __device__ Ring weights() const { return {address, params.weights}; }
  __device__ Ring chunks(int consumer) const { return {address, params.chunks[consumer]}; }
  __device__ float* partials() const { return reinterpret_cast<float*>(bytes + params.partials); }
  __device__ Terms& terms(int consumer) const {
    return reinterpret_cast<Terms*>(bytes + params.terms)[consumer];
  }
  // Ends a phase when the other consumer has started the last product of its tile.
  __device__ Mbarrier turn(int consumer) const {
    return {address + params.turns + consumer * Mbarrier::BYTES};
  }
  // Ends its phase when the other blocks' partial sums are here.
  __device__ Mbarrier received() const { return turn(CONSUMERS); }
};

// A thread starts with 168 registers.
constexpr int PRODUCER_REGISTERS = COPIES_INPUT ? 56 : 40;
constexpr int CONSUMER_REGISTERS = 168 + (168 - PRODUCER_REGISTERS) / CONSUMERS;

enum Role { PATCH_LOADER = 4 * CONSUMERS, WEIGHT_LOADER, FIRST_STORER };  // by warp

// Each producer sets up its own ring, so that they all do so at once.
__device__ __forceinline__ void set_up(const Params& params, Shared shared, int warp) {
  if (warp == 0) {
    shared.received().init(1);
  } else if (warp == PATCH_LOADER) {
    if (!COPIES_INPUT) prefetch(params.x_map);
    const int producers = (COPIES_INPUT ? COPYING_THREADS : 1) + params.walk.shares_slots();
    shared.patches().init(producers, WARPS_PER_TILE);
  } else if (warp == WEIGHT_LOADER) {
    prefetch(params.weight_map);
    if (!params.walk.shares_slots()) shared.weights().init(1, WARPS_PER_TILE);
  } else {
    if (STORES_BY_TMA && params.walk.split.value == 1) prefetch_out_maps(params);
    shared.chunks(warp - FIRST_STORER).init(WARPGROUP, 1);
    shared.turn(warp - FIRST_STORER).init(WARPS_PER_TILE);
  }
  fence_barrier_init();
}

__device__ __forceinline__ void produce(const Params& params, Shared shared, Share share,
                                        int warp) {
  const int consumer = warp - FIRST_STORER;
  if (COPIES_INPUT && (warp == PATCH_LOADER || (COPYING_THREADS > WARP && consumer == 0))) {
    const int thread = threadIdx.x % WARP + (warp == PATCH_LOADER ? 0 : WARP);
    if (params.x.piece == 4) return copy_patches<4>(params, share, shared.patches(), thread);
    return copy_patches<8>(params, share, shared.patches(), thread);
  }
  if (!elect_one()) return;
  if (!COPIES_INPUT && warp == PATCH_LOADER) load_patches(params, share, shared.patches());
  else if (warp == WEIGHT_LOADER) load_weights(params, share, shared.weights());
  else if (STORES_BY_TMA && params.walk.split.value == 1)
    store_chunks(params, share.of_consumer(consumer), consumer, shared.chunks(consumer));
}

__device__ __forceinline__ void consume(const Params& params, Shared shared, Share whole,
                                        int consumer) {
  const Walk& walk = params.walk;
  const Share share = whole.of_consumer(consumer);
  const bool is_split = walk.split.value > 1;
  Ring patches = shared.patches(), weights = shared.weights(), chunks = shared.chunks(consumer);
  Terms& terms = shared.terms(consumer);
  uint32 turn_phase = 0;
  wait_for_earlier_kernels();
  for (int index = share.first_tile; index < params.tiles.total; index += share.stride) {
    const Tile tile = params.tiles.at(index);
    PendingTerms pending(params, tile);
    if (PINGPONG && index != whole.first_tile) {
      patches.skip(walk.patch_laps, walk.patch_places);
      weights.skip(walk.weight_laps, walk.weight_places);
      shared.turn(consumer).wait(turn_phase);
      turn_phase ^= 1;
    }
    Sums sums;
    const auto pass_turn = [&] {
      if (PINGPONG && threadIdx.x % WARP == 0) shared.turn(1 - consumer).arrive();
    };
    if constexpr (IN_REGISTERS)
      multiply_from_registers(walk, share, consumer, patches, weights, sums, pass_turn);
    else multiply_tile(params, share, consumer, patches, weights, sums, pass_turn);
    pending.publish(params.epilogue, terms, consumer);
    if (is_split) write_partials(params, sums, consumer, shared.partials());
    else if constexpr (STORES_BY_TMA) stage_tile(params.tiles, sums, consumer, terms, chunks);
    else if constexpr (COPIES_RESULT) copy_tile(params, tile, sums, consumer, terms, chunks);
    else scatter_tile(params, tile, sums, consumer, terms);
  }
  if (!is_split) return;
  exchange_partials(params, whole.rank, shared.partials(), shared.received());
  finish_portion(params, whole, shared.partials(), shared.terms(0));
}

extern "C" __global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    conv_wgmma(const __grid_constant__ Layers layers) {
  const int layer = layers.own();
  const Params& params = layers.each[layer];
  extern __shared__ __align__(1024) unsigned char swizzled_bytes[];
  const Shared shared{swizzled_bytes, shared_address(swizzled_bytes), params};
  const int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0);  // which marks it as uniform
  const Share share(layers, layer);
  if ((warp == 0 || warp >= PATCH_LOADER) && elect_one()) set_up(params, shared, warp);
  __syncthreads();
  let_next_kernel_start();
  if (warp >= PATCH_LOADER) {
    shrink_registers<PRODUCER_REGISTERS>();
    produce(params, shared, share, warp);
  } else {
    grow_registers<CONSUMER_REGISTERS>();
    consume(params, shared, share, warp / 4);
  }
}
