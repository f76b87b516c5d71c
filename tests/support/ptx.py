"""A small program in PTX that uses much of the language."""

import numpy as np

from halotile import emulator

HEAD = ".version 8.0\n.target sm_80\n.address_size 64\n"
SAMPLE = f"""{HEAD}
.const .align 4 .s32 table[2][2] = {{{{1, 0x10}}, {{-010, 0b11}}}};
.global .u64 third = generic(table) + 8;
.func (.param .b32 result) twice(.param .b32 value) {{
    .reg .b32 v; ld.param.b32 v, [value]; add.s32 v, v, v; st.param.b32 [result], v; ret;
}}
.visible .entry sample(.param .u64 .ptr .global .align 16 out) .maxntid 64 {{
    .reg .b32 %r<8>; .reg .b64 %rd<4>; .reg .pred %p<2>; .reg .f32 %f<5>;
    .shared .align 16 .b32 cells[128];
    /* a comment
       of two lines */
    ld.param.u64 %rd0, [out]; mov.u32 %r0, %tid.x; mad.wide.u32 %rd1, %r0, 4, %rd0;
    ld.global.u64 %rd2, [third]; ld.s32 %r1, [%rd2 + -4];
    and.b32 %r2, %r0, 1;
    cases: .branchtargets even, odd;
    brx.idx %r2, cases;
even: {{ .reg .b32 %r1; again: mov.b32 %r1, 0; }} bra.uni done;
odd:  {{ .param .b32 a; .param .b32 b; again: st.param.b32 [a], %r1;
         call (b), twice, (a); ld.param.b32 %r1, [b]; }}
done:
    shfl.sync.bfly.b32 %r3|%p0, %r1, 1, 31, -1;
    mov.u32 %r4, cells; mad.lo.u32 %r4, %r0, 16, %r4;
    st.shared.v4.b32 [%r4], {{0, 0, %r3, 0}}; bar.sync 0;
    ldmatrix.sync.aligned.m8n8.x2.shared.b16 {{%r5, %r6}}, [%r4];
    mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
        {{%f0, %f1, %f2, %f3}}, {{%r5, %r6}}, {{%r5}}, {{0f00000000, 0.0, 0, 0}};
    cvt.rzi.s32.f32 %r7, %f0; atom.shared.add.u32 %r6, [%r4 + 8], %r7;
    cp.async.ca.shared.global [%r4], [%rd1], 4; cp.async.wait_all;
    @!%p0 exit;
    st.global.u32 [%rd1], %r6;
}}
"""


def run(ptx):
    out = np.zeros(32, np.int32)
    emulator.Module.from_ptx(ptx).launch("sample", 1, 32, [out], max_steps=2000)
    return out.tolist()
