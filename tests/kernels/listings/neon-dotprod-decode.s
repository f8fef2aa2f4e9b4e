	.file	"TVMMod"
	.section	.rodata.cst16,"aM",@progbits,16
	.p2align	4, 0x0
.LCPI0_0:
	.byte	1
	.byte	1
	.byte	2
	.byte	2
	.byte	1
	.byte	1
	.byte	2
	.byte	2
	.byte	1
	.byte	1
	.byte	2
	.byte	2
	.byte	1
	.byte	1
	.byte	2
	.byte	2
	.text
	.globl	tmac_neon_dotprod_product_b2_g64_float16_stored_dot_r8_t1_u1_i8
	.p2align	2
	.type	tmac_neon_dotprod_product_b2_g64_float16_stored_dot_r8_t1_u1_i8,@function
tmac_neon_dotprod_product_b2_g64_float16_stored_dot_r8_t1_u1_i8:
.Lfunc_begin0:
	.file	1 "." "IRModule.CodeGenLLVM"
	.loc	1 0 0
	.cfi_sections .debug_frame
	.cfi_startproc
	str	x25, [sp, #-64]!
	stp	x24, x23, [sp, #16]
	stp	x22, x21, [sp, #32]
	stp	x20, x19, [sp, #48]
	.cfi_def_cfa_offset 64
	.cfi_offset w19, -8
	.cfi_offset w20, -16
	.cfi_offset w21, -24
	.cfi_offset w22, -32
	.cfi_offset w23, -40
	.cfi_offset w24, -48
	.cfi_offset w25, -64
.Ltmp0:
	.loc	1 0 0 prologue_end
	add	x9, x5, #15
	cmp	x5, #0
	mov	w10, #264
.Ltmp1:
	csel	x9, x9, x5, mi
.Ltmp2:
	mul	x15, x4, x10
.Ltmp3:
	mov	w10, #160
	asr	x12, x9, #4
	mov	w16, #1262485504
	movi	v0.8h, #16, lsl #8
.Ltmp4:
	madd	x13, x4, x10, x0
	dup	v1.4s, w16
	movi	v2.8h, #1, lsl #8
	cmp	x12, #1
	mov	w16, #-884998144
	movi	v3.8h, #16, lsl #8
	ldr	x9, [sp, #80]
	csinc	x12, x12, xzr, gt
	cmp	x4, #1
	dup	v4.4s, w16
	adrp	x16, .LCPI0_0
	add	x11, x1, x4, lsl #8
	csinc	x14, x4, xzr, gt
	cmp	x3, #1
	ldr	s5, [x1, x15]
.Ltmp5:
	ldr	q6, [x16, :lo12:.LCPI0_0]
	mov	x8, xzr
	csinc	x15, x3, xzr, gt
	add	x16, x0, x9
	add	x17, x0, #16
	add	x1, x1, #32
.Ltmp6:
.LBB0_1:
	mul	x4, x8, x7
.Ltmp7:
	movi	v7.2d, #0000000000000000
.Ltmp8:
	movi	v16.2d, #0000000000000000
	mov	x3, xzr
.Ltmp9:
	mov	x6, x1
.Ltmp10:
	mov	x19, x17
	mov	x20, x16
	add	x5, x0, x4
.Ltmp11:
.LBB0_2:
	madd	x21, x3, x10, x5
.Ltmp12:
	mov	v18.16b, v1.16b
	mov	v17.16b, v1.16b
	mov	x22, x6
	mov	x23, x19
	mov	x24, x20
	mov	x25, x12
.Ltmp13:
.LBB0_3:
	prfm	pldl1keep, [x24]
	ldp	q19, q20, [x23, #-16]
.Ltmp14:
	ldp	q21, q22, [x22, #-32]
.Ltmp15:
	subs	x25, x25, #1
	ldp	q23, q24, [x22], #64
.Ltmp16:
	sri	v0.16b, v19.16b, #4
.Ltmp17:
	sli	v19.16b, v2.16b, #4
.Ltmp18:
	sri	v3.16b, v20.16b, #4
.Ltmp19:
	sli	v20.16b, v2.16b, #4
.Ltmp20:
	add	x24, x24, #32
	add	x23, x23, #32
	tbl	v19.16b, { v21.16b, v22.16b }, v19.16b
.Ltmp21:
	tbl	v20.16b, { v21.16b, v22.16b }, v20.16b
.Ltmp22:
	sdot	v18.4s, v19.16b, v6.16b
.Ltmp23:
	tbl	v19.16b, { v23.16b, v24.16b }, v0.16b
.Ltmp24:
	sdot	v17.4s, v20.16b, v6.16b
.Ltmp25:
	tbl	v20.16b, { v23.16b, v24.16b }, v3.16b
.Ltmp26:
	sdot	v18.4s, v19.16b, v6.16b
.Ltmp27:
	sdot	v17.4s, v20.16b, v6.16b
.Ltmp28:
	b.ne	.LBB0_3
.Ltmp29:
	add	x22, x11, x3, lsl #3
.Ltmp30:
	fadd	v18.4s, v18.4s, v4.4s
	fadd	v17.4s, v17.4s, v4.4s
.Ltmp31:
	add	x23, x21, #128
	add	x3, x3, #1
.Ltmp32:
	add	x20, x20, #160
	ld1r	{ v19.4s }, [x22], #4
	prfm	pldl1keep, [x23, x9]
.Ltmp33:
	cmp	x3, x14
	add	x19, x19, #160
	add	x6, x6, #256
	fmul	v18.4s, v18.4s, v19.4s
.Ltmp34:
	fmul	v17.4s, v17.4s, v19.4s
.Ltmp35:
	ldp	q20, q19, [x21, #128]
.Ltmp36:
	fcvtl	v21.4s, v20.4h
.Ltmp37:
	fcvtl2	v20.4s, v20.8h
.Ltmp38:
	fcvtl	v22.4s, v19.4h
.Ltmp39:
	fcvtl2	v19.4s, v19.8h
.Ltmp40:
	fmla	v7.4s, v21.4s, v18.4s
.Ltmp41:
	fmla	v16.4s, v20.4s, v17.4s
.Ltmp42:
	ldr	s17, [x22]
.Ltmp43:
	fmla	v7.4s, v22.4s, v17.s[0]
.Ltmp44:
	fmla	v16.4s, v19.4s, v17.s[0]
.Ltmp45:
	b.ne	.LBB0_2
.Ltmp46:
	add	x3, x13, x4
	add	x16, x16, x7
	add	x17, x17, x7
	ldp	q17, q18, [x3]
.Ltmp47:
	add	x3, x2, x8, lsl #5
	add	x8, x8, #1
.Ltmp48:
	cmp	x8, x15
.Ltmp49:
	fmul	v7.4s, v7.4s, v17.4s
	fmul	v16.4s, v16.4s, v18.4s
.Ltmp50:
	fmul	v7.4s, v7.4s, v5.s[0]
	fmul	v16.4s, v16.4s, v5.s[0]
	stp	q7, q16, [x3]
	b.ne	.LBB0_1
.Ltmp51:
	ldp	x20, x19, [sp, #48]
	ldp	x22, x21, [sp, #32]
	ldp	x24, x23, [sp, #16]
	ldr	x25, [sp], #64
	ret
.Ltmp52:
.Lfunc_end0:
	.size	tmac_neon_dotprod_product_b2_g64_float16_stored_dot_r8_t1_u1_i8, .Lfunc_end0-tmac_neon_dotprod_product_b2_g64_float16_stored_dot_r8_t1_u1_i8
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
	.xword	.Ltmp6-.Lfunc_begin0
	.hword	1
	.byte	81
	.xword	.Ltmp6-.Lfunc_begin0
	.xword	.Lfunc_end0-.Lfunc_begin0
	.hword	4
	.byte	243
	.byte	1
	.byte	81
	.byte	159
	.xword	0
	.xword	0
.Ldebug_loc1:
	.xword	.Lfunc_begin0-.Lfunc_begin0
	.xword	.Ltmp6-.Lfunc_begin0
	.hword	1
	.byte	83
	.xword	.Ltmp9-.Lfunc_begin0
	.xword	.Ltmp11-.Lfunc_begin0
	.hword	4
	.byte	243
	.byte	1
	.byte	83
	.byte	159
	.xword	0
	.xword	0
.Ldebug_loc2:
	.xword	.Lfunc_begin0-.Lfunc_begin0
	.xword	.Ltmp6-.Lfunc_begin0
	.hword	1
	.byte	84
	.xword	.Ltmp7-.Lfunc_begin0
	.xword	.Ltmp11-.Lfunc_begin0
	.hword	4
	.byte	243
	.byte	1
	.byte	84
	.byte	159
	.xword	0
	.xword	0
.Ldebug_loc3:
	.xword	.Lfunc_begin0-.Lfunc_begin0
	.xword	.Ltmp6-.Lfunc_begin0
	.hword	1
	.byte	85
	.xword	0
	.xword	0
.Ldebug_loc4:
	.xword	.Lfunc_begin0-.Lfunc_begin0
	.xword	.Ltmp6-.Lfunc_begin0
	.hword	1
	.byte	86
	.xword	.Ltmp10-.Lfunc_begin0
	.xword	.Ltmp11-.Lfunc_begin0
	.hword	4
	.byte	243
	.byte	1
	.byte	86
	.byte	159
	.xword	0
	.xword	0
.Ldebug_loc5:
	.xword	.Ltmp0-.Lfunc_begin0
	.xword	.Ltmp1-.Lfunc_begin0
	.hword	5
	.byte	115
	.byte	0
	.byte	56
	.byte	30
	.byte	159
	.xword	.Ltmp3-.Lfunc_begin0
	.xword	.Ltmp5-.Lfunc_begin0
	.hword	1
	.byte	95
	.xword	.Ltmp5-.Lfunc_begin0
	.xword	.Ltmp6-.Lfunc_begin0
	.hword	3
	.byte	17
	.byte	0
	.byte	159
	.xword	.Ltmp6-.Lfunc_begin0
	.xword	.Ltmp7-.Lfunc_begin0
	.hword	1
	.byte	88
	.xword	.Ltmp7-.Lfunc_begin0
	.xword	.Ltmp11-.Lfunc_begin0
	.hword	3
	.byte	17
	.byte	0
	.byte	159
	.xword	.Ltmp12-.Lfunc_begin0
	.xword	.Ltmp13-.Lfunc_begin0
	.hword	3
	.byte	17
	.byte	0
	.byte	159
	.xword	.Ltmp32-.Lfunc_begin0
	.xword	.Ltmp46-.Lfunc_begin0
	.hword	1
	.byte	83
	.xword	.Ltmp46-.Lfunc_begin0
	.xword	.Ltmp48-.Lfunc_begin0
	.hword	5
	.byte	120
	.byte	0
	.byte	51
	.byte	36
	.byte	159
	.xword	.Ltmp48-.Lfunc_begin0
	.xword	.Lfunc_end0-.Lfunc_begin0
	.hword	1
	.byte	88
	.xword	0
	.xword	0
.Ldebug_loc6:
	.xword	.Ltmp4-.Lfunc_begin0
	.xword	.Ltmp5-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	64
	.xword	.Ltmp6-.Lfunc_begin0
	.xword	.Ltmp17-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	67
	.xword	.Ltmp17-.Lfunc_begin0
	.xword	.Ltmp19-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	64
	.xword	.Ltmp19-.Lfunc_begin0
	.xword	.Lfunc_end0-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	67
	.xword	0
	.xword	0
.Ldebug_loc7:
	.xword	.Ltmp8-.Lfunc_begin0
	.xword	.Ltmp11-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	71
	.xword	.Ltmp34-.Lfunc_begin0
	.xword	.Ltmp35-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	82
	.xword	.Ltmp35-.Lfunc_begin0
	.xword	.Ltmp41-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	81
	.xword	.Ltmp41-.Lfunc_begin0
	.xword	.Ltmp42-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	71
	.xword	.Ltmp42-.Lfunc_begin0
	.xword	.Ltmp44-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	80
	.xword	.Ltmp44-.Lfunc_begin0
	.xword	.Ltmp45-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	71
	.xword	.Ltmp45-.Lfunc_begin0
	.xword	.Ltmp50-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	80
	.xword	0
	.xword	0
.Ldebug_loc8:
	.xword	.Ltmp13-.Lfunc_begin0
	.xword	.Ltmp23-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	81
	.xword	.Ltmp23-.Lfunc_begin0
	.xword	.Ltmp25-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	82
	.xword	.Ltmp25-.Lfunc_begin0
	.xword	.Ltmp27-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	81
	.xword	.Ltmp27-.Lfunc_begin0
	.xword	.Ltmp28-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	82
	.xword	.Ltmp28-.Lfunc_begin0
	.xword	.Ltmp31-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	81
	.xword	0
	.xword	0
.Ldebug_loc9:
	.xword	.Ltmp15-.Lfunc_begin0
	.xword	.Ltmp16-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	85
	.xword	.Ltmp16-.Lfunc_begin0
	.xword	.Ltmp17-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	87
	.xword	.Ltmp17-.Lfunc_begin0
	.xword	.Ltmp18-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	64
	.xword	.Ltmp18-.Lfunc_begin0
	.xword	.Ltmp19-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	83
	.xword	.Ltmp19-.Lfunc_begin0
	.xword	.Ltmp20-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	67
	.xword	.Ltmp20-.Lfunc_begin0
	.xword	.Ltmp21-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	86
	.xword	.Ltmp21-.Lfunc_begin0
	.xword	.Ltmp22-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	83
	.xword	.Ltmp22-.Lfunc_begin0
	.xword	.Ltmp24-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	88
	.xword	.Ltmp24-.Lfunc_begin0
	.xword	.Ltmp26-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	83
	.xword	.Ltmp26-.Lfunc_begin0
	.xword	.Ltmp36-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	84
	.xword	0
	.xword	0
.Ldebug_loc10:
	.xword	.Ltmp43-.Lfunc_begin0
	.xword	.Ltmp47-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	81
	.xword	0
	.xword	0
.Ldebug_loc11:
	.xword	.Ltmp37-.Lfunc_begin0
	.xword	.Ltmp38-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	85
	.xword	.Ltmp38-.Lfunc_begin0
	.xword	.Ltmp39-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	84
	.xword	.Ltmp39-.Lfunc_begin0
	.xword	.Ltmp40-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	86
	.xword	.Ltmp40-.Lfunc_begin0
	.xword	.Ltmp47-.Lfunc_begin0
	.hword	2
	.byte	144
	.byte	83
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
	.byte	24
	.byte	73
	.byte	19
	.byte	0
	.byte	0
	.byte	4
	.byte	5
	.byte	0
	.byte	2
	.byte	23
	.byte	73
	.byte	19
	.byte	0
	.byte	0
	.byte	5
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
	.byte	6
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
	.byte	7
	.byte	52
	.byte	0
	.byte	2
	.byte	24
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
	.byte	52
	.byte	0
	.byte	2
	.byte	23
	.byte	73
	.byte	19
	.byte	0
	.byte	0
	.byte	10
	.byte	15
	.byte	0
	.byte	73
	.byte	19
	.byte	0
	.byte	0
	.byte	11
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
	.byte	1
	.byte	80
	.word	274
	.byte	4
	.word	.Ldebug_loc0
	.word	274
	.byte	3
	.byte	1
	.byte	82
	.word	274
	.byte	5
	.word	.Ldebug_loc1
	.word	.Linfo_string5
	.word	286
	.byte	5
	.word	.Ldebug_loc2
	.word	.Linfo_string7
	.word	286
	.byte	5
	.word	.Ldebug_loc3
	.word	.Linfo_string8
	.word	286
	.byte	5
	.word	.Ldebug_loc4
	.word	.Linfo_string9
	.word	286
	.byte	6
	.byte	1
	.byte	87
	.word	.Linfo_string10
	.word	286
	.byte	6
	.byte	3
	.byte	145
	.asciz	"\300"
	.word	.Linfo_string11
	.word	286
	.byte	6
	.byte	3
	.byte	145
	.asciz	"\310"
	.word	.Linfo_string12
	.word	286
	.byte	6
	.byte	3
	.byte	145
	.asciz	"\320"
	.word	.Linfo_string13
	.word	286
	.byte	7
	.byte	2
	.byte	112
	.byte	0
	.word	274
	.byte	8
	.word	.Ldebug_loc5
	.word	.Linfo_string14
	.word	286
	.byte	9
	.word	.Ldebug_loc6
	.word	293
	.byte	9
	.word	.Ldebug_loc7
	.word	305
	.byte	9
	.word	.Ldebug_loc8
	.word	317
	.byte	8
	.word	.Ldebug_loc9
	.word	.Linfo_string14
	.word	298
	.byte	8
	.word	.Ldebug_loc10
	.word	.Linfo_string14
	.word	329
	.byte	8
	.word	.Ldebug_loc11
	.word	.Linfo_string14
	.word	310
	.byte	0
	.byte	10
	.word	279
	.byte	11
	.word	.Linfo_string4
	.byte	7
	.byte	1
	.byte	11
	.word	.Linfo_string6
	.byte	5
	.byte	8
	.byte	10
	.word	298
	.byte	11
	.word	.Linfo_string15
	.byte	5
	.byte	16
	.byte	10
	.word	310
	.byte	11
	.word	.Linfo_string16
	.byte	4
	.byte	16
	.byte	10
	.word	322
	.byte	11
	.word	.Linfo_string17
	.byte	5
	.byte	16
	.byte	11
	.word	.Linfo_string18
	.byte	4
	.byte	4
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
	.asciz	"tmac_neon_dotprod_product_b2_g64_float16_stored_dot_r8_t1_u1_i8"
.Linfo_string4:
	.asciz	"uint8"
.Linfo_string5:
	.asciz	"passes"
.Linfo_string6:
	.asciz	"int64"
.Linfo_string7:
	.asciz	"groups"
.Linfo_string8:
	.asciz	"group_cols"
.Linfo_string9:
	.asciz	"tokens"
.Linfo_string10:
	.asciz	"tile_bytes"
.Linfo_string11:
	.asciz	"token_stride"
.Linfo_string12:
	.asciz	"y_stride"
.Linfo_string13:
	.asciz	"prefetch_bytes"
.Linfo_string14:
	.asciz	"v"
.Linfo_string15:
	.asciz	"int8x16"
.Linfo_string16:
	.asciz	"float32x4"
.Linfo_string17:
	.asciz	"int32x4"
.Linfo_string18:
	.asciz	"float32"
	.section	.debug_pubnames,"",@progbits
	.word	.LpubNames_end0-.LpubNames_start0
.LpubNames_start0:
	.hword	2
	.word	.Lcu_begin0
	.word	337
	.word	42
	.asciz	"tmac_neon_dotprod_product_b2_g64_float16_stored_dot_r8_t1_u1_i8"
	.word	0
.LpubNames_end0:
	.section	.debug_pubtypes,"",@progbits
	.word	.LpubTypes_end0-.LpubTypes_start0
.LpubTypes_start0:
	.hword	2
	.word	.Lcu_begin0
	.word	337
	.word	279
	.asciz	"uint8"
	.word	286
	.asciz	"int64"
	.word	298
	.asciz	"int8x16"
	.word	310
	.asciz	"float32x4"
	.word	322
	.asciz	"int32x4"
	.word	329
	.asciz	"float32"
	.word	0
.LpubTypes_end0:
	.section	".note.GNU-stack","",@progbits
	.section	.debug_line,"",@progbits
.Lline_table_start0:
