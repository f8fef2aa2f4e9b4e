	.file	"TVMMod"
	.text
	.globl	tmac_neon_i8mm_product_b2_g32_float16_stored_direct_mmla_r8_t2_u1_i8
	.p2align	2
	.type	tmac_neon_i8mm_product_b2_g32_float16_stored_direct_mmla_r8_t2_u1_i8,@function
tmac_neon_i8mm_product_b2_g32_float16_stored_direct_mmla_r8_t2_u1_i8:
.Lfunc_begin0:
	.file	1 "." "IRModule.CodeGenLLVM"
	.loc	1 0 0
	.cfi_sections .debug_frame
	.cfi_startproc
	stp	d15, d14, [sp, #-160]!
	stp	d13, d12, [sp, #16]
	stp	d11, d10, [sp, #32]
	stp	d9, d8, [sp, #48]
	stp	x29, x30, [sp, #64]
	stp	x28, x27, [sp, #80]
	stp	x26, x25, [sp, #96]
	stp	x24, x23, [sp, #112]
	stp	x22, x21, [sp, #128]
	stp	x20, x19, [sp, #144]
	sub	sp, sp, #2144
	.cfi_def_cfa_offset 2304
	.cfi_offset w19, -8
	.cfi_offset w20, -16
	.cfi_offset w21, -24
	.cfi_offset w22, -32
	.cfi_offset w23, -40
	.cfi_offset w24, -48
	.cfi_offset w25, -56
	.cfi_offset w26, -64
	.cfi_offset w27, -72
	.cfi_offset w28, -80
	.cfi_offset w30, -88
	.cfi_offset w29, -96
	.cfi_offset b8, -104
	.cfi_offset b9, -112
	.cfi_offset b10, -120
	.cfi_offset b11, -128
	.cfi_offset b12, -136
	.cfi_offset b13, -144
	.cfi_offset b14, -152
	.cfi_offset b15, -160
.Ltmp0:
	add	x8, x6, #1
	ldr	x11, [sp, #2320]
	add	x12, x4, x4, lsl #1
	asr	x9, x8, #1
.Ltmp1:
	add	x8, x8, x8, lsr #63
	ldr	x10, [sp, #2304]
.Ltmp2:
	add	x26, x0, x11
	lsl	x11, x12, #5
.Ltmp3:
	ldr	x24, [sp, #2312]
	lsl	x13, x9, #2
	asr	x8, x8, #1
	lsl	x22, x10, #1
	mov	x20, x2
.Ltmp4:
	mov	x14, xzr
	sub	x25, x6, #1
.Ltmp5:
	cmp	x13, #1
	mov	w23, #1262485504
	mov	w21, #-884998144
	csinc	x12, x13, xzr, gt
	cmp	x9, #1
	add	x13, x0, x11
	csinc	x28, x9, xzr, gt
	cmp	x4, #1
	add	x9, x1, x11
	csinc	x19, x4, xzr, gt
	cmp	x8, #1
	lsl	x11, x12, #4
	csinc	x8, x8, xzr, gt
	cmp	x3, #1
	stp	x9, x13, [sp, #40]
	csinc	x9, x3, xzr, gt
	lsl	x29, x8, #1
	stp	x0, x7, [sp, #56]
.Ltmp6:
	stp	x9, x11, [sp, #24]
	add	x9, x1, #48
	str	x9, [sp, #16]
	add	x9, sp, #96
	add	x27, x9, #32
.Ltmp7:
.LBB0_1:
	ldr	x2, [sp, #32]
	add	x0, sp, #96
.Ltmp8:
	mov	w1, wzr
.Ltmp9:
	str	x14, [sp, #72]
	bl	memset
.Ltmp10:
	ldp	x8, x14, [sp, #64]
	mov	w15, #96
	ldr	x0, [sp, #56]
.Ltmp11:
	ldr	x10, [sp, #16]
	mov	x9, xzr
	mul	x8, x14, x8
.Ltmp12:
.LBB0_2:
	madd	x11, x9, x15, x8
.Ltmp13:
	movi	v16.16b, #170
	movi	v17.16b, #85
	movi	v8.16b, #3
	mov	x13, x28
	add	x12, x26, x11
	add	x11, x0, x11
.Ltmp14:
	prfm	pldl1keep, [x12]
	prfm	pldl1keep, [x12, #64]
.Ltmp15:
	ldr	q1, [x11]
	ldp	q2, q0, [x11, #16]
	ldr	q3, [x11, #48]
	mov	x12, x10
	trn2	v4.8h, v1.8h, v0.8h
	trn1	v0.8h, v1.8h, v0.8h
	trn2	v5.8h, v2.8h, v3.8h
	trn1	v2.8h, v2.8h, v3.8h
	add	v1.16b, v4.16b, v4.16b
	ushr	v3.16b, v0.16b, #1
	add	v6.16b, v5.16b, v5.16b
	ushr	v7.16b, v2.16b, #1
	bit	v0.16b, v1.16b, v16.16b
	mov	v1.16b, v17.16b
	bit	v2.16b, v6.16b, v16.16b
.Ltmp16:
	bsl	v1.16b, v3.16b, v4.16b
	mov	v4.16b, v17.16b
	ushr	v16.16b, v0.16b, #2
	ushr	v18.16b, v2.16b, #2
	ushr	v20.16b, v0.16b, #4
	ushr	v22.16b, v2.16b, #4
	and	v6.16b, v2.16b, v8.16b
	ushr	v24.16b, v0.16b, #6
	bsl	v4.16b, v7.16b, v5.16b
	ldp	q3, q5, [x11, #64]
	ushr	v17.16b, v1.16b, #2
	ushr	v21.16b, v1.16b, #4
	ushr	v26.16b, v1.16b, #6
	ushr	v28.16b, v2.16b, #6
	mov	x11, x27
	fcvtl2	v27.4s, v3.8h
	fcvtl	v25.4s, v3.4h
.Ltmp17:
	fcvtl2	v31.4s, v5.8h
	fcvtl	v29.4s, v5.4h
	and	v3.16b, v0.16b, v8.16b
	and	v5.16b, v1.16b, v8.16b
	ushr	v19.16b, v4.16b, #2
	ushr	v23.16b, v4.16b, #4
	and	v7.16b, v4.16b, v8.16b
	ushr	v30.16b, v4.16b, #6
	zip1	v0.4s, v3.4s, v5.4s
	zip2	v1.4s, v3.4s, v5.4s
	and	v5.16b, v16.16b, v8.16b
	and	v16.16b, v17.16b, v8.16b
	and	v17.16b, v18.16b, v8.16b
	and	v18.16b, v19.16b, v8.16b
	and	v19.16b, v20.16b, v8.16b
	and	v20.16b, v21.16b, v8.16b
	and	v21.16b, v22.16b, v8.16b
	and	v22.16b, v23.16b, v8.16b
	zip1	v2.4s, v6.4s, v7.4s
	zip2	v3.4s, v6.4s, v7.4s
	zip1	v4.4s, v5.4s, v16.4s
	zip2	v5.4s, v5.4s, v16.4s
	zip1	v6.4s, v17.4s, v18.4s
	zip2	v7.4s, v17.4s, v18.4s
	zip1	v16.4s, v19.4s, v20.4s
	zip2	v17.4s, v19.4s, v20.4s
	zip1	v18.4s, v21.4s, v22.4s
	zip2	v19.4s, v21.4s, v22.4s
	zip1	v20.4s, v24.4s, v26.4s
	zip2	v21.4s, v24.4s, v26.4s
	zip1	v22.4s, v28.4s, v30.4s
	zip2	v23.4s, v28.4s, v30.4s
	zip1	v24.4s, v25.4s, v25.4s
.Ltmp18:
	zip2	v25.4s, v25.4s, v25.4s
.Ltmp19:
	zip1	v26.4s, v27.4s, v27.4s
.Ltmp20:
	zip2	v27.4s, v27.4s, v27.4s
.Ltmp21:
	zip1	v28.4s, v29.4s, v29.4s
.Ltmp22:
	zip2	v29.4s, v29.4s, v29.4s
.Ltmp23:
	zip1	v30.4s, v31.4s, v31.4s
.Ltmp24:
	zip2	v31.4s, v31.4s, v31.4s
.Ltmp25:
	str	q0, [sp, #80]
.Ltmp26:
.LBB0_3:
	dup	v8.4s, w23
	ldp	q12, q13, [x12, #-48]
	ldr	q0, [sp, #80]
	ldp	d14, d15, [x12, #32]
.Ltmp27:
	subs	x13, x13, #1
	mov	v9.16b, v8.16b
	mov	v10.16b, v8.16b
	mov	v11.16b, v8.16b
	smmla	v8.4s, v3.16b, v12.16b
	mov	v14.d[1], v14.d[0]
	mov	v15.d[1], v15.d[0]
	smmla	v9.4s, v0.16b, v12.16b
.Ltmp28:
	smmla	v10.4s, v1.16b, v12.16b
	smmla	v11.4s, v2.16b, v12.16b
	ldr	d0, [x12, #16]
	smmla	v8.4s, v7.16b, v13.16b
	mov	v0.d[1], v0.d[0]
	smmla	v9.4s, v4.16b, v13.16b
.Ltmp29:
	smmla	v10.4s, v5.16b, v13.16b
	smmla	v11.4s, v6.16b, v13.16b
	ldp	q12, q13, [x12, #-16]
	add	x12, x12, x22
	smmla	v9.4s, v16.16b, v12.16b
	smmla	v10.4s, v17.16b, v12.16b
	smmla	v11.4s, v18.16b, v12.16b
	smmla	v8.4s, v19.16b, v12.16b
	dup	v12.4s, w21
	smmla	v9.4s, v20.16b, v13.16b
	smmla	v10.4s, v21.16b, v13.16b
	smmla	v11.4s, v22.16b, v13.16b
	smmla	v8.4s, v23.16b, v13.16b
	fmov	v13.4s, #-1.50000000
	fadd	v9.4s, v9.4s, v12.4s
	fadd	v10.4s, v10.4s, v12.4s
	fadd	v11.4s, v11.4s, v12.4s
	fmul	v13.4s, v14.4s, v13.4s
.Ltmp30:
	fadd	v8.4s, v8.4s, v12.4s
.Ltmp31:
	mov	v12.16b, v13.16b
	fmla	v12.4s, v0.4s, v9.4s
.Ltmp32:
	mov	v9.16b, v13.16b
	fmla	v9.4s, v0.4s, v10.4s
.Ltmp33:
	mov	v10.16b, v13.16b
	fmla	v13.4s, v0.4s, v8.4s
.Ltmp34:
	fmla	v10.4s, v0.4s, v11.4s
.Ltmp35:
	ldp	q11, q0, [x11, #-32]
	fmla	v0.4s, v25.4s, v9.4s
	ldp	q8, q9, [x11]
	fmla	v11.4s, v24.4s, v12.4s
	fmla	v8.4s, v26.4s, v10.4s
	fmla	v9.4s, v27.4s, v13.4s
	fmla	v0.4s, v15.4s, v29.4s
	fmla	v11.4s, v15.4s, v28.4s
	fmla	v8.4s, v15.4s, v30.4s
	fmla	v9.4s, v15.4s, v31.4s
	stp	q11, q0, [x11, #-32]
	stp	q8, q9, [x11], #64
	b.ne	.LBB0_3
.Ltmp36:
	add	x9, x9, #1
.Ltmp37:
	add	x10, x10, #96
	cmp	x9, x19
.Ltmp38:
	b.ne	.LBB0_2
.Ltmp39:
	ldp	x10, x11, [sp, #40]
	mov	x9, xzr
	add	x8, x11, x8
	mov	x11, x27
	ldp	q1, q3, [x8]
.Ltmp40:
	lsl	x8, x14, #3
.Ltmp41:
	zip1	v0.4s, v1.4s, v1.4s
.Ltmp42:
	zip2	v1.4s, v1.4s, v1.4s
.Ltmp43:
	zip1	v2.4s, v3.4s, v3.4s
.Ltmp44:
	zip2	v3.4s, v3.4s, v3.4s
.Ltmp45:
.LBB0_6:
	ldp	q5, q6, [x11]
	add	x12, x9, #1
	ldp	q7, q16, [x11, #-32]
	cmp	x12, x25
	ldr	d4, [x10]
.Ltmp46:
	csinc	x12, x25, x9, ge
	cmp	x9, x25
	fmul	v5.4s, v2.4s, v5.4s
	fmul	v6.4s, v3.4s, v6.4s
	csel	x13, x9, x25, lt
	mov	v4.d[1], v4.d[0]
	fmul	v7.4s, v0.4s, v7.4s
	fmul	v16.4s, v1.4s, v16.4s
	madd	x12, x12, x24, x8
	add	x9, x9, #2
	add	x11, x11, #64
	cmp	x29, x9
	add	x10, x10, x22
	madd	x13, x13, x24, x8
	fmul	v5.4s, v4.4s, v5.4s
.Ltmp47:
	fmul	v6.4s, v4.4s, v6.4s
.Ltmp48:
	fmul	v7.4s, v4.4s, v7.4s
.Ltmp49:
	fmul	v4.4s, v4.4s, v16.4s
.Ltmp50:
	add	x12, x20, x12, lsl #2
	uzp2	v16.4s, v5.4s, v6.4s
	uzp1	v5.4s, v5.4s, v6.4s
	add	x13, x20, x13, lsl #2
	uzp2	v17.4s, v7.4s, v4.4s
	uzp1	v4.4s, v7.4s, v4.4s
.Ltmp51:
	stp	q17, q16, [x12]
	stp	q4, q5, [x13]
.Ltmp52:
	b.ne	.LBB0_6
.Ltmp53:
	ldr	x8, [sp, #24]
	add	x14, x14, #1
.Ltmp54:
	cmp	x14, x8
	b.ne	.LBB0_1
.Ltmp55:
	add	sp, sp, #2144
	ldp	x20, x19, [sp, #144]
.Ltmp56:
	ldp	x22, x21, [sp, #128]
	ldp	x24, x23, [sp, #112]
	ldp	x26, x25, [sp, #96]
	ldp	x28, x27, [sp, #80]
	ldp	x29, x30, [sp, #64]
	ldp	d9, d8, [sp, #48]
	ldp	d11, d10, [sp, #32]
.Ltmp57:
	ldp	d13, d12, [sp, #16]
	ldp	d15, d14, [sp], #160
	ret
.Ltmp58:
.Lfunc_end0:
	.size	tmac_neon_i8mm_product_b2_g32_float16_stored_direct_mmla_r8_t2_u1_i8, .Lfunc_end0-tmac_neon_i8mm_product_b2_g32_float16_stored_direct_mmla_r8_t2_u1_i8
	.cfi_endproc

	.section	.text.tvm.fp16.conv,"ax",@progbits
	.weak	__truncsfhf2
	.p2align	2
	.type	__truncsfhf2,@function
__truncsfhf2:
.Lfunc_begin1:
	.cfi_startproc
	fmov	w8, s0
	mov	w10, #-947912704
	mov	w11, #-1199570944
	and	w9, w8, #0x7fffffff
	add	w10, w9, w10
	add	w11, w9, w11
	cmp	w10, w11
	b.hs	.LBB1_2
	lsr	w9, w8, #13
	ubfx	w10, w8, #13, #1
	and	w12, w8, #0x1fff
	mov	w13, #16384
	cmp	w12, #1, lsl #12
	sub	w11, w9, #28, lsl #12
	movk	w13, #65534, lsl #16
	add	w10, w11, w10
	add	w9, w13, w9
	csel	w10, w11, w10, ne
	cmp	w12, #1, lsl #12
	csinc	w9, w10, w9, ls
	lsr	w8, w8, #31
	orr	w0, w9, w8, lsl #15
	ret
.LBB1_2:
	mov	w10, #2139095040
	cmp	w9, w10
	b.ls	.LBB1_4
	mov	w9, #32256
	bfxil	w9, w8, #13, #9
	lsr	w8, w8, #31
	orr	w0, w9, w8, lsl #15
	ret
.LBB1_4:
	lsr	w10, w9, #23
	cmp	w10, #142
	b.ls	.LBB1_6
	mov	w9, #31744
	lsr	w8, w8, #31
	orr	w0, w9, w8, lsl #15
	ret
.LBB1_6:
	lsr	w9, w9, #24
	cmp	w9, #45
	b.hs	.LBB1_8
	lsr	w8, w8, #31
	orr	w0, wzr, w8, lsl #15
	ret
.LBB1_8:
	mov	w9, #8388608
	mov	w11, #113
	sub	w12, w10, #81
	bfxil	w9, w8, #0, #23
	sub	w10, w11, w10
	lsl	w11, w9, w12
	lsr	w9, w9, w10
	cmp	w11, #0
	and	w11, w9, #0x1fff
	cset	w10, ne
	orr	w11, w11, w10
	lsr	w10, w9, #13
	cmp	w11, #1, lsl #12
	b.ls	.LBB1_10
	add	w9, w10, #1
	lsr	w8, w8, #31
	orr	w0, w9, w8, lsl #15
	ret
.LBB1_10:
	ubfx	w9, w9, #13, #1
	add	w9, w9, w10
	csel	w9, w10, w9, ne
	lsr	w8, w8, #31
	orr	w0, w9, w8, lsl #15
	ret
.Lfunc_end1:
	.size	__truncsfhf2, .Lfunc_end1-__truncsfhf2
	.cfi_endproc

	.weak	__extendhfsf2
	.p2align	2
	.type	__extendhfsf2,@function
__extendhfsf2:
.Lfunc_begin2:
	.cfi_startproc
	and	w9, w0, #0x7fff
	sub	w8, w9, #1024
	lsr	w8, w8, #11
	cmp	w8, #14
	and	w8, w0, #0xffff
	b.hi	.LBB2_3
	mov	w10, #939524096
	add	w9, w10, w9, lsl #13
.LBB2_2:
	lsr	w8, w8, #15
	orr	w8, w9, w8, lsl #31
	fmov	s0, w8
	ret
.LBB2_3:
	lsr	w10, w9, #10
	cmp	w10, #31
	b.lo	.LBB2_5
	lsl	w9, w9, #13
	orr	w9, w9, #0x7f800000
	lsr	w8, w8, #15
	orr	w8, w9, w8, lsl #31
	fmov	s0, w8
	ret
.LBB2_5:
	cbz	w9, .LBB2_2
	lsr	w10, w9, #8
	cmp	w9, #256
	mov	w11, #24
	mov	w12, #32
	csel	w10, w9, w10, lo
	csel	w11, w12, w11, lo
	lsr	w13, w10, #4
	cmp	w10, #16
	sub	w12, w11, #4
	csel	w11, w11, w12, lo
	csel	w10, w10, w13, lo
	sub	w12, w11, #2
	lsr	w13, w10, #2
	cmp	w10, #4
	csel	w11, w11, w12, lo
	mov	w12, #-2
	csel	w10, w10, w13, lo
	cmp	w10, #2
	csneg	w10, w12, w10, hs
	add	w10, w10, w11
	sub	w11, w10, #8
	lsl	w9, w9, w11
	mov	w11, #1124073472
	sub	w10, w11, w10, lsl #23
	eor	w9, w9, #0x800000
	orr	w9, w9, w10
	lsr	w8, w8, #15
	orr	w8, w9, w8, lsl #31
	fmov	s0, w8
	ret
.Lfunc_end2:
	.size	__extendhfsf2, .Lfunc_end2-__extendhfsf2
	.cfi_endproc

	.section	.debug_loc,"",@progbits
.Ldebug_loc0:
	.xword	.Lfunc_begin0-.Lfunc_begin0
	.xword	.Ltmp7-.Lfunc_begin0
	.hword	1
	.byte	80
	.xword	.Ltmp8-.Lfunc_begin0
	.xword	.Ltmp12-.Lfunc_begin0
	.hword	4
	.byte	243
	.byte	1
	.byte	80
	.byte	159
	.xword	0
	.xword	0
.Ldebug_loc1:
	.xword	.Lfunc_begin0-.Lfunc_begin0
	.xword	.Ltmp7-.Lfunc_begin0
	.hword	1
	.byte	81
	.xword	.Ltmp9-.Lfunc_begin0
	.xword	.Ltmp12-.Lfunc_begin0
	.hword	4
	.byte	243
	.byte	1
	.byte	81
	.byte	159
	.xword	0
	.xword	0
.Ldebug_loc2:
	.xword	.Lfunc_begin0-.Lfunc_begin0
	.xword	.Ltmp4-.Lfunc_begin0
	.hword	1
	.byte	82
	.xword	.Ltmp4-.Lfunc_begin0
	.xword	.Ltmp56-.Lfunc_begin0
	.hword	1
	.byte	100
	.xword	.Ltmp56-.Lfunc_begin0
	.xword	.Lfunc_end0-.Lfunc_begin0
	.hword	4
	.byte	243
	.byte	1
	.byte	82
	.byte	159
	.xword	0
	.xword	0
.Ldebug_loc3:
	.xword	.Lfunc_begin0-.Lfunc_begin0
	.xword	.Ltmp7-.Lfunc_begin0
	.hword	1
	.byte	83
	.xword	.Ltmp10-.Lfunc_begin0
	.xword	.Ltmp12-.Lfunc_begin0
	.hword	4
	.byte	243
	.byte	1
	.byte	83
	.byte	159
	.xword	0
	.xword	0
.Ldebug_loc4:
	.xword	.Lfunc_begin0-.Lfunc_begin0
	.xword	.Ltmp7-.Lfunc_begin0
	.hword	1
	.byte	84
	.xword	.Ltmp10-.Lfunc_begin0
	.xword	.Ltmp12-.Lfunc_begin0
	.hword	4
	.byte	243
	.byte	1
	.byte	84
	.byte	159
	.xword	0
	.xword	0
.Ldebug_loc5:
	.xword	.Lfunc_begin0-.Lfunc_begin0
	.xword	.Ltmp7-.Lfunc_begin0
	.hword	1
	.byte	85
	.xword	.Ltmp10-.Lfunc_begin0
	.xword	.Ltmp12-.Lfunc_begin0
	.hword	4
	.byte	243
	.byte	1
	.byte	85
	.byte	159
	.xword	0
	.xword	0
.Ldebug_loc6:
	.xword	.Lfunc_begin0-.Lfunc_begin0
	.xword	.Ltmp7-.Lfunc_begin0
	.hword	1
	.byte	86
	.xword	.Ltmp10-.Lfunc_begin0
	.xword	.Ltmp12-.Lfunc_begin0
	.hword	4
	.byte	243
	.byte	1
	.byte	86
	.byte	159
	.xword	0
	.xword	0
.Ldebug_loc7:
	.xword	.Lfunc_begin0-.Lfunc_begin0
	.xword	.Ltmp6-.Lfunc_begin0
	.hword	1
	.byte	87
	.xword	.Ltmp6-.Lfunc_begin0
	.xword	.Lfunc_end0-.Lfunc_begin0
	.hword	3
	.byte	143
	.byte	192
	.byte	0
	.xword	0
	.xword	0
.Ldebug_loc8:
	.xword	.Ltmp0-.Lfunc_begin0
	.xword	.Ltmp4-.Lfunc_begin0
	.hword	2
	.byte	114
	.byte	0
	.xword	.Ltmp4-.Lfunc_begin0
	.xword	.Ltmp7-.Lfunc_begin0
	.hword	2
	.byte	112
	.byte	0
	.xword	0
	.xword	0
.Ldebug_loc9:
	.xword	.Ltmp1-.Lfunc_begin0
	.xword	.Ltmp2-.Lfunc_begin0
	.hword	1
	.byte	89
	.xword	.Ltmp2-.Lfunc_begin0
	.xword	.Ltmp3-.Lfunc_begin0
	.hword	5
	.byte	115
	.byte	0
	.byte	56
	.byte	30
	.byte	159
	.xword	.Ltmp3-.Lfunc_begin0
	.xword	.Ltmp5-.Lfunc_begin0
	.hword	1
	.byte	91
	.xword	.Ltmp5-.Lfunc_begin0
	.xword	.Ltmp11-.Lfunc_begin0
	.hword	3
	.byte	17
	.byte	0
	.byte	159
	.xword	.Ltmp12-.Lfunc_begin0
	.xword	.Ltmp13-.Lfunc_begin0
	.hword	1
	.byte	89
	.xword	.Ltmp13-.Lfunc_begin0
	.xword	.Ltmp14-.Lfunc_begin0
	.hword	1
	.byte	91
	.xword	.Ltmp25-.Lfunc_begin0
	.xword	.Ltmp26-.Lfunc_begin0
	.hword	3
	.byte	17
	.byte	0
	.byte	159
	.xword	.Ltmp37-.Lfunc_begin0
	.xword	.Ltmp39-.Lfunc_begin0
	.hword	1
	.byte	89
	.xword	.Ltmp41-.Lfunc_begin0
	.xword	.Ltmp45-.Lfunc_begin0
	.hword	1
	.byte	88
	.xword	.Ltmp52-.Lfunc_begin0
	.xword	.Ltmp54-.Lfunc_begin0
	.hword	9
	.byte	121
	.byte	0
	.byte	17
	.byte	2
	.byte	27
	.byte	17
	.byte	1
	.byte	34
	.byte	159
	.xword	.Ltmp54-.Lfunc_begin0
	.xword	.Lfunc_end0-.Lfunc_begin0
	.hword	1
	.byte	94
	.xword	0
	.xword	0
.Ldebug_loc10:
	.xword	.Ltmp18-.Lfunc_begin0
	.xword	.Ltmp19-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	88
	.xword	.Ltmp19-.Lfunc_begin0
	.xword	.Ltmp20-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	89
	.xword	.Ltmp20-.Lfunc_begin0
	.xword	.Ltmp21-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	90
	.xword	.Ltmp21-.Lfunc_begin0
	.xword	.Ltmp22-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	91
	.xword	.Ltmp22-.Lfunc_begin0
	.xword	.Ltmp23-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	92
	.xword	.Ltmp23-.Lfunc_begin0
	.xword	.Ltmp24-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	93
	.xword	.Ltmp24-.Lfunc_begin0
	.xword	.Ltmp25-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	94
	.xword	.Ltmp25-.Lfunc_begin0
	.xword	.Ltmp40-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	95
	.xword	.Ltmp42-.Lfunc_begin0
	.xword	.Ltmp43-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	64
	.xword	.Ltmp43-.Lfunc_begin0
	.xword	.Ltmp44-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	65
	.xword	.Ltmp44-.Lfunc_begin0
	.xword	.Ltmp45-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	66
	.xword	.Ltmp47-.Lfunc_begin0
	.xword	.Ltmp48-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	69
	.xword	.Ltmp48-.Lfunc_begin0
	.xword	.Ltmp49-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	70
	.xword	.Ltmp49-.Lfunc_begin0
	.xword	.Ltmp50-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	71
	.xword	.Ltmp50-.Lfunc_begin0
	.xword	.Ltmp51-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	68
	.xword	0
	.xword	0
.Ldebug_loc11:
	.xword	.Ltmp28-.Lfunc_begin0
	.xword	.Ltmp29-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	73
	.xword	0
	.xword	0
	.section	.debug_abbrev,"",@progbits
	.byte	1
	.byte	17
	.byte	1
	.byte	37
	.byte	14
	.byte	19
	.byte	5
	.byte	3
	.byte	14
	.byte	16
	.byte	23
	.byte	27
	.byte	14
	.ascii	"\264B"
	.byte	25
	.byte	17
	.byte	1
	.byte	18
	.byte	6
	.byte	0
	.byte	0
	.byte	2
	.byte	46
	.byte	1
	.byte	17
	.byte	1
	.byte	18
	.byte	6
	.byte	64
	.byte	24
	.byte	3
	.byte	14
	.byte	39
	.byte	25
	.byte	0
	.byte	0
	.byte	3
	.byte	5
	.byte	0
	.byte	2
	.byte	23
	.byte	73
	.byte	19
	.byte	0
	.byte	0
	.byte	4
	.byte	5
	.byte	0
	.byte	2
	.byte	23
	.byte	3
	.byte	14
	.byte	73
	.byte	19
	.byte	0
	.byte	0
	.byte	5
	.byte	5
	.byte	0
	.byte	2
	.byte	24
	.byte	3
	.byte	14
	.byte	73
	.byte	19
	.byte	0
	.byte	0
	.byte	6
	.byte	52
	.byte	0
	.byte	2
	.byte	24
	.byte	73
	.byte	19
	.byte	0
	.byte	0
	.byte	7
	.byte	52
	.byte	0
	.byte	2
	.byte	23
	.byte	73
	.byte	19
	.byte	0
	.byte	0
	.byte	8
	.byte	52
	.byte	0
	.byte	2
	.byte	23
	.byte	3
	.byte	14
	.byte	73
	.byte	19
	.byte	0
	.byte	0
	.byte	9
	.byte	15
	.byte	0
	.byte	73
	.byte	19
	.byte	0
	.byte	0
	.byte	10
	.byte	36
	.byte	0
	.byte	3
	.byte	14
	.byte	62
	.byte	11
	.byte	11
	.byte	11
	.byte	0
	.byte	0
	.byte	0
	.section	.debug_info,"",@progbits
.Lcu_begin0:
	.word	.Ldebug_info_end0-.Ldebug_info_start0
.Ldebug_info_start0:
	.hword	4
	.word	.debug_abbrev
	.byte	8
	.byte	1
	.word	.Linfo_string0
	.hword	2
	.word	.Linfo_string1
	.word	.Lline_table_start0
	.word	.Linfo_string2

	.xword	.Lfunc_begin0
	.word	.Lfunc_end0-.Lfunc_begin0
	.byte	2
	.xword	.Lfunc_begin0
	.word	.Lfunc_end0-.Lfunc_begin0
	.byte	1
	.byte	111
	.word	.Linfo_string3

	.byte	3
	.word	.Ldebug_loc0
	.word	258
	.byte	3
	.word	.Ldebug_loc1
	.word	258
	.byte	3
	.word	.Ldebug_loc2
	.word	258
	.byte	4
	.word	.Ldebug_loc3
	.word	.Linfo_string6
	.word	270
	.byte	4
	.word	.Ldebug_loc4
	.word	.Linfo_string8
	.word	270
	.byte	4
	.word	.Ldebug_loc5
	.word	.Linfo_string9
	.word	270
	.byte	4
	.word	.Ldebug_loc6
	.word	.Linfo_string10
	.word	270
	.byte	4
	.word	.Ldebug_loc7
	.word	.Linfo_string11
	.word	270
	.byte	5
	.byte	3
	.byte	145
	.ascii	"\200\022"
	.word	.Linfo_string12
	.word	270
	.byte	5
	.byte	3
	.byte	145
	.ascii	"\210\022"
	.word	.Linfo_string13
	.word	270
	.byte	5
	.byte	3
	.byte	145
	.ascii	"\220\022"
	.word	.Linfo_string14
	.word	270
	.byte	6
	.byte	3
	.byte	145
	.asciz	"\340"
	.word	246
	.byte	7
	.word	.Ldebug_loc8
	.word	258
	.byte	8
	.word	.Ldebug_loc9
	.word	.Linfo_string15
	.word	270
	.byte	8
	.word	.Ldebug_loc10
	.word	.Linfo_string15
	.word	251
	.byte	7
	.word	.Ldebug_loc11
	.word	277
	.byte	0
	.byte	9
	.word	251
	.byte	10
	.word	.Linfo_string4
	.byte	4
	.byte	16
	.byte	9
	.word	263
	.byte	10
	.word	.Linfo_string5
	.byte	7
	.byte	1
	.byte	10
	.word	.Linfo_string7
	.byte	5
	.byte	8
	.byte	9
	.word	282
	.byte	10
	.word	.Linfo_string16
	.byte	5
	.byte	16
	.byte	0
.Ldebug_info_end0:
	.section	.debug_str,"MS",@progbits,1
.Linfo_string0:
	.asciz	"TVM"
.Linfo_string1:
	.asciz	"IRModule.CodeGenLLVM"
.Linfo_string2:
	.asciz	"."
.Linfo_string3:
	.asciz	"tmac_neon_i8mm_product_b2_g32_float16_stored_direct_mmla_r8_t2_u1_i8"
.Linfo_string4:
	.asciz	"float32x4"
.Linfo_string5:
	.asciz	"uint8"
.Linfo_string6:
	.asciz	"passes"
.Linfo_string7:
	.asciz	"int64"
.Linfo_string8:
	.asciz	"groups"
.Linfo_string9:
	.asciz	"group_cols"
.Linfo_string10:
	.asciz	"tokens"
.Linfo_string11:
	.asciz	"tile_bytes"
.Linfo_string12:
	.asciz	"token_stride"
.Linfo_string13:
	.asciz	"y_stride"
.Linfo_string14:
	.asciz	"prefetch_bytes"
.Linfo_string15:
	.asciz	"v"
.Linfo_string16:
	.asciz	"int32x4"
	.section	.debug_pubnames,"",@progbits
	.word	.LpubNames_end0-.LpubNames_start0
.LpubNames_start0:
	.hword	2
	.word	.Lcu_begin0
	.word	290
	.word	42
	.asciz	"tmac_neon_i8mm_product_b2_g32_float16_stored_direct_mmla_r8_t2_u1_i8"
	.word	0
.LpubNames_end0:
	.section	.debug_pubtypes,"",@progbits
	.word	.LpubTypes_end0-.LpubTypes_start0
.LpubTypes_start0:
	.hword	2
	.word	.Lcu_begin0
	.word	290
	.word	251
	.asciz	"float32x4"
	.word	263
	.asciz	"uint8"
	.word	270
	.asciz	"int64"
	.word	282
	.asciz	"int32x4"
	.word	0
.LpubTypes_end0:
	.section	".note.GNU-stack","",@progbits
	.section	.debug_line,"",@progbits
.Lline_table_start0:
