// The instructions that came with Hopper. Code for other GPUs traps on them, and the planner asks
// for them only where the running code has them. tests/emulator/hopper.cuh is the CPU twin.
#pragma once

#include "half_mma.cuh"

namespace fl {

// ---- Barriers in shared memory ----

// Committed or not.
FL_DEVICE void await_all_copies() { commit_copies(), await_copies<0>(); }

#if __CUDA_ARCH__ >= 900
constexpr bool kHasClusters = true;
#define FL_MAILBOX_ASM(...) asm volatile(__VA_ARGS__)
#else
constexpr bool kHasClusters = false;
#define FL_MAILBOX_ASM(...) __trap()
#endif

// A delivery is complete when its arrivals and the bytes that they expect have come.
class Mailbox {
 public:
  // By one thread, before a barrier of all who use it.
  FL_DEVICE void open(int arrivals = 1) {
    FL_MAILBOX_ASM(
        "mbarrier.init.shared::cta.b64 [%0], %1;\nfence.mbarrier_init.release.cluster;" ::"r"(
            shared_address(this)),
        "r"(arrivals) : "memory");
  }

  FL_DEVICE void arrive() {
    FL_MAILBOX_ASM(
        "mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  // Two arrivals: one for the thread's stores, and one when its copy_async calls have finished.
  FL_DEVICE void arrive_after_copies() {
    FL_MAILBOX_ASM("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(
        shared_address(this)) : "memory");
    arrive();
  }

  // An arrival that announces bytes.
  FL_DEVICE void expect(int bytes) {
    FL_MAILBOX_ASM(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes) : "memory");
  }

  // Has the TMA bring `bytes`, and counts them here.
  FL_DEVICE void fetch(void* shared, const void* global, int bytes) {
    FL_MAILBOX_ASM(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(shared)),
        "l"(global), "r"(bytes), "r"(shared_address(this)) : "memory");
  }

  // Writes 16 bytes to the same place in another block of the cluster, and counts them in that
  // block's mailbox.
  FL_DEVICE void send(int rank, void* shared, Message message) {
    FL_MAILBOX_ASM(
        "{.reg .b32 to, box; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 box, "
        "%1, %2;\n"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b64 [to], {%3, %4}, "
        "[box];}" ::"r"(shared_address(shared)),
        "r"(shared_address(this)), "r"(rank), "l"(message.low), "l"(message.high) : "memory");
  }

  // Deliveries count from 0.
  FL_DEVICE void await(int delivery) {
    FL_MAILBOX_ASM(
        "{.reg .pred done;\n"
        "again: mbarrier.try_wait.parity.acquire.cta.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;}" ::"r"(shared_address(this)),
        "r"(delivery & 1) : "memory");
  }

 private:
  uint64_t state_;
};

FL_DEVICE void sync_cluster() {
  FL_MAILBOX_ASM("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" :: : "memory");
}

#undef FL_MAILBOX_ASM

// ---- Products by a warp ----

// The float64 mma of platform.cuh with K = 16: a lane holds two of its shares in a row.
FL_DEVICE void mma(double (&c)[4], const double (&a)[8], const double (&b)[4]) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7,%8,%9,%10,%11}, {%12,%13,%14,%15}, {%0,%1,%2,%3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(a[4]), "d"(a[5]), "d"(a[6]), "d"(a[7]),
        "d"(b[0]), "d"(b[1]), "d"(b[2]), "d"(b[3]));
#else
  __trap();
#endif
}

// ---- Products by a warpgroup, which is four aligned warps. They exist on Hopper only. ----

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define FL_WARPGROUP_ASM(...) asm volatile(__VA_ARGS__)
#else
#define FL_WARPGROUP_ASM(...) __trap()
#endif
#define FL_4(c, i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define FL_16(c, i) FL_4(c, i), FL_4(c, i + 4), FL_4(c, i + 8), FL_4(c, i + 12)
#define FL_32(c) FL_16(c, 0), FL_16(c, 16)
#define FL_64(c) FL_32(c), FL_16(c, 32), FL_16(c, 48)
#define FL_32_OPERANDS                                                                    \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
  "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FL_64_OPERANDS                                                            \
  "{" FL_32_OPERANDS                                                              \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, " \
  "%47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}"

FL_DEVICE uint64_t operand_descriptor(const void* first, uint64_t square_bytes, uint64_t swizzle) {
  constexpr uint64_t kEightRows = 1024 >> 4;
  return (shared_address(first) >> 4 & 0x3fff) | square_bytes >> 4 << 16 | kEightRows << 32 |
         swizzle << 62;
}
FL_DEVICE uint64_t operand_descriptor(const Half* first) {
  return operand_descriptor(first, 128, 0);
}
FL_DEVICE uint64_t operand_descriptor(const float* first) {
  return operand_descriptor(first, 16, 1);
}

// Moves registers between the warpgroups of a block, which start with equal shares.
template <int kCount>
FL_DEVICE void shrink_registers() {
  FL_WARPGROUP_ASM("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
FL_DEVICE void grow_registers() {
  FL_WARPGROUP_ASM("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// Has an operand computed by here, and not between the products that read it.
FL_DEVICE void settle(float& x) { asm volatile("" : "+f"(x)); }
FL_DEVICE void settle(HalfSquares& x) {
  asm volatile("" : "+r"(x.pairs[0]), "+r"(x.pairs[1]), "+r"(x.pairs[2]), "+r"(x.pairs[3]));
}

FL_DEVICE void begin_products(float (&c)[64]) {
  FL_WARPGROUP_ASM("wgmma.fence.sync.aligned;" : FL_64(c)::"memory");
}

FL_DEVICE void begin_products(float (&c)[32]) {
  FL_WARPGROUP_ASM("wgmma.fence.sync.aligned;" : FL_32(c)::"memory");
}

// Starts C (64×128) = A (64×16) B (128×16)ᵀ, added to C if `add`; the sum truncates. An operand
// lies in shared memory in squares of 8×8: two in a row for eight rows, and the next two 1024 bytes
// on. Warp w holds rows from 16 w, as 16 of mma's C.
FL_DEVICE void warpgroup_mma(float (&c)[64], const Half* a, const Half* b, bool add) {
  FL_WARPGROUP_ASM(
      "{.reg .pred add; setp.ne.s32 add, %66, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 " FL_64_OPERANDS
      ", %64, %65, add, 1, 1, 0, 0;}" : FL_64(c) : "l"(operand_descriptor(a)),
      "l"(operand_descriptor(b)), "r"(int(add)));
}

// The same with each warp's rows of A in registers.
FL_DEVICE void warpgroup_mma(float (&c)[64], const HalfSquares& a, const Half* b, bool add) {
  FL_WARPGROUP_ASM(
      "{.reg .pred add; setp.ne.s32 add, %69, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 " FL_64_OPERANDS
      ", {%64, %65, %66, %67}, %68, add, 1, 1, 0;}" : FL_64(c) : "r"(a.pairs[0]),
      "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "l"(operand_descriptor(b)), "r"(int(add)));
}

// The same in TF32 with K = 8. Each warp has its rows of A in registers, as for mma. B lies
// in rows of 32 floats, from a multiple of 1024 bytes, with the 16-byte pieces of row r in the
// order of their index xor r % 8.
FL_DEVICE void warpgroup_mma(float (&c)[64], const float (&a)[4], const float* b, bool add) {
  FL_WARPGROUP_ASM(
      "{.reg .pred add; setp.ne.s32 add, %69, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k8.f32.tf32.tf32 " FL_64_OPERANDS
      ", {%64, %65, %66, %67}, %68, add, 1, 1;}" : FL_64(c) : "r"(__float_as_uint(a[0])),
      "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])), "r"(__float_as_uint(a[3])),
      "l"(operand_descriptor(b)), "r"(int(add)));
}

// The same with 64 columns.
FL_DEVICE void warpgroup_mma(float (&c)[32], const float (&a)[4], const float* b, bool add) {
  FL_WARPGROUP_ASM(
      "{.reg .pred add; setp.ne.s32 add, %37, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n64k8.f32.tf32.tf32 {" FL_32_OPERANDS
      "}, {%32, %33, %34, %35}, %36, add, 1, 1;}" : FL_32(c) : "r"(__float_as_uint(a[0])),
      "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])), "r"(__float_as_uint(a[3])),
      "l"(operand_descriptor(b)), "r"(int(add)));
}

// Lets products that start after the next barrier see this thread's stores to shared memory.
FL_DEVICE void publish_to_products() {
  FL_WARPGROUP_ASM("fence.proxy.async.shared::cta;" :: : "memory");
}

FL_DEVICE void commit_products() {
  FL_WARPGROUP_ASM("wgmma.commit_group.sync.aligned;" :: : "memory");
}

FL_DEVICE void await_products(float (&c)[64]) {
  FL_WARPGROUP_ASM("wgmma.wait_group.sync.aligned 0;" : FL_64(c)::"memory");
}

FL_DEVICE void await_products(float (&c)[32]) {
  FL_WARPGROUP_ASM("wgmma.wait_group.sync.aligned 0;" : FL_32(c)::"memory");
}

#undef FL_64_OPERANDS
#undef FL_32_OPERANDS
#undef FL_64
#undef FL_32
#undef FL_16
#undef FL_4
#undef FL_WARPGROUP_ASM

}  // namespace fl
