	.file	"TVMMod"
	.section	.rodata.cst32,"aM",@progbits,32
	.p2align	5, 0x0
.LCPI0_0:
	.zero	32,15
	.section	.rodata,"a",@progbits
	.p2align	1, 0x0
.LCPI0_1:
	.byte	1
	.byte	2
	.section	.rodata.cst4,"aM",@progbits,4
	.p2align	2, 0x0
.LCPI0_2:
	.zero	4,15
	.text
	.globl	tmac_avx2_product_b2_g64_float16_stored_pairs_r32_t1_u1_i8
	.p2align	4
	.type	tmac_avx2_product_b2_g64_float16_stored_pairs_r32_t1_u1_i8,@function
tmac_avx2_product_b2_g64_float16_stored_pairs_r32_t1_u1_i8:
.Lfunc_begin0:
	.file	1 "." "IRModule.CodeGenLLVM"
	.loc	1 0 0
	.cfi_sections .debug_frame
	.cfi_startproc
	pushq	%rbp
	.cfi_def_cfa_offset 16
	pushq	%r15
	.cfi_def_cfa_offset 24
	pushq	%r14
	.cfi_def_cfa_offset 32
	pushq	%r13
	.cfi_def_cfa_offset 40
	pushq	%r12
	.cfi_def_cfa_offset 48
	pushq	%rbx
	.cfi_def_cfa_offset 56
	.cfi_offset %rbx, -56
	.cfi_offset %r12, -48
	.cfi_offset %r13, -40
	.cfi_offset %r14, -32
	.cfi_offset %r15, -24
	.cfi_offset %rbp, -16
.Ltmp0:
	movq	%r8, %rax
	shlq	$8, %rax
.Ltmp1:
	leaq	7(%r9), %rbx
	testq	%r9, %r9
	cmovnsq	%r9, %rbx
	leaq	(%rax,%r8,8), %r9
.Ltmp2:
	sarq	$3, %rbx
	addq	%rsi, %rax
	movq	88(%rsp), %rbp
	addq	%rdi, %rbp
	leaq	(%r8,%r8,4), %r10
	shlq	$7, %r10
	addq	%rdi, %r10
.Ltmp3:
	movq	%r10, -24(%rsp)
	cmpq	$2, %rbx
	movl	$1, %r10d
	cmovlq	%r10, %rbx
	movq	%rdx, -40(%rsp)
.Ltmp4:
	cmpq	$2, %r8
	cmovlq	%r10, %r8
.Ltmp5:
	movq	64(%rsp), %r11
	movq	%rbp, %r15
	cmpq	$2, %rcx
	cmovgeq	%rcx, %r10
	movq	%r10, -32(%rsp)
	vbroadcastss	(%rsi,%r9), %ymm0
	addq	$16, %rsi
.Ltmp6:
	movq	%rsi, -16(%rsp)
	leaq	32(%rdi), %rdx
	xorl	%r12d, %r12d
	vpbroadcastd	.LCPI0_2(%rip), %ymm1
	vpbroadcastw	.LCPI0_1(%rip), %ymm2
.Ltmp7:
	.p2align	4
.LBB0_1:
	movq	%r12, %r13
	imulq	%r11, %r13
.Ltmp8:
	vxorps	%xmm3, %xmm3, %xmm3
.Ltmp9:
	movq	%rbp, -8(%rsp)
	movq	%rdx, %rcx
	movq	-16(%rsp), %rsi
	xorl	%r14d, %r14d
	vxorps	%xmm4, %xmm4, %xmm4
	vxorps	%xmm6, %xmm6, %xmm6
	vxorps	%xmm5, %xmm5, %xmm5
.Ltmp10:
	.p2align	4
.LBB0_2:
	leaq	(%r14,%r14,4), %r11
	shlq	$7, %r11
	addq	%r13, %r11
.Ltmp11:
	xorl	%r9d, %r9d
	movq	%rbx, %r10
	vpxor	%xmm8, %xmm8, %xmm8
	vpxor	%xmm7, %xmm7, %xmm7
.Ltmp12:
	.p2align	4
.LBB0_3:
	prefetcht0	(%rbp,%r9,2)
	vmovdqu	-32(%rcx,%r9,2), %ymm9
.Ltmp13:
	vmovdqu	(%rcx,%r9,2), %ymm10
	vbroadcasti128	-16(%rsi,%r9), %ymm11
.Ltmp14:
	vpand	%ymm1, %ymm9, %ymm12
.Ltmp15:
	vpsrlw	$4, %ymm9, %ymm9
	vpand	%ymm1, %ymm9, %ymm9
.Ltmp16:
	vpshufb	%ymm12, %ymm11, %ymm12
.Ltmp17:
	vpmaddubsw	%ymm12, %ymm2, %ymm12
.Ltmp18:
	vpaddw	%ymm8, %ymm12, %ymm8
.Ltmp19:
	vbroadcasti128	(%rsi,%r9), %ymm12
.Ltmp20:
	vpshufb	%ymm9, %ymm12, %ymm9
.Ltmp21:
	vpmaddubsw	%ymm9, %ymm2, %ymm9
.Ltmp22:
	vpaddw	%ymm9, %ymm8, %ymm8
.Ltmp23:
	vpand	%ymm1, %ymm10, %ymm9
.Ltmp24:
	vpsrlw	$4, %ymm10, %ymm10
	vpand	%ymm1, %ymm10, %ymm10
.Ltmp25:
	vpshufb	%ymm9, %ymm11, %ymm9
.Ltmp26:
	vpmaddubsw	%ymm9, %ymm2, %ymm9
.Ltmp27:
	vpaddw	%ymm7, %ymm9, %ymm7
.Ltmp28:
	vpshufb	%ymm10, %ymm12, %ymm9
.Ltmp29:
	vpmaddubsw	%ymm9, %ymm2, %ymm9
.Ltmp30:
	vpaddw	%ymm7, %ymm9, %ymm7
.Ltmp31:
	addq	$32, %r9
	decq	%r10
	jne	.LBB0_3
.Ltmp32:
	vpmovsxwd	%xmm8, %ymm9
	vcvtdq2ps	%ymm9, %ymm9
	vextracti128	$1, %ymm8, %xmm8
	vpmovsxwd	%xmm8, %ymm8
	vcvtdq2ps	%ymm8, %ymm8
	vbroadcastss	(%rax,%r14,8), %ymm10
	vmulps	%ymm8, %ymm10, %ymm8
	vmulps	%ymm9, %ymm10, %ymm9
.Ltmp33:
	vpmovsxwd	%xmm7, %ymm11
	vcvtdq2ps	%ymm11, %ymm11
	vextracti128	$1, %ymm7, %xmm7
.Ltmp34:
	vpmovsxwd	%xmm7, %ymm7
	vcvtdq2ps	%ymm7, %ymm7
	vmulps	%ymm7, %ymm10, %ymm7
	vmulps	%ymm11, %ymm10, %ymm10
	prefetcht0	512(%r15,%r11)
	prefetcht0	576(%r15,%r11)
.Ltmp35:
	vcvtph2ps	560(%rdi,%r11), %ymm11
	vfmadd213ps	%ymm3, %ymm7, %ymm11
	vcvtph2ps	544(%rdi,%r11), %ymm7
	vfmadd213ps	%ymm5, %ymm10, %ymm7
	vcvtph2ps	528(%rdi,%r11), %ymm10
	vcvtph2ps	512(%rdi,%r11), %ymm12
.Ltmp36:
	vfmadd213ps	%ymm6, %ymm8, %ymm10
	vfmadd213ps	%ymm4, %ymm9, %ymm12
	vcvtph2ps	608(%rdi,%r11), %ymm5
	vcvtph2ps	624(%rdi,%r11), %ymm3
	vcvtph2ps	576(%rdi,%r11), %ymm4
	vcvtph2ps	592(%rdi,%r11), %ymm6
	vbroadcastss	4(%rax,%r14,8), %ymm8
	vfmadd213ps	%ymm10, %ymm8, %ymm6
	vfmadd213ps	%ymm12, %ymm8, %ymm4
	vfmadd213ps	%ymm11, %ymm8, %ymm3
	vfmadd213ps	%ymm7, %ymm8, %ymm5
	incq	%r14
.Ltmp37:
	addq	$256, %rsi
	addq	$640, %rcx
	addq	$640, %rbp
	cmpq	%r8, %r14
	jne	.LBB0_2
.Ltmp38:
	movq	-24(%rsp), %rsi
	vmulps	(%rsi,%r13), %ymm4, %ymm4
	vmulps	32(%rsi,%r13), %ymm6, %ymm6
	vmulps	%ymm0, %ymm6, %ymm6
	vmulps	%ymm0, %ymm4, %ymm4
	movq	%r12, %rcx
	shlq	$7, %rcx
	vmulps	64(%rsi,%r13), %ymm5, %ymm5
	vmulps	96(%rsi,%r13), %ymm3, %ymm3
	movq	-40(%rsp), %rsi
	vmovups	%ymm4, (%rsi,%rcx)
	vmovups	%ymm6, 32(%rsi,%rcx)
	vmulps	%ymm0, %ymm3, %ymm3
	vmulps	%ymm0, %ymm5, %ymm4
	vmovups	%ymm4, 64(%rsi,%rcx)
	vmovups	%ymm3, 96(%rsi,%rcx)
	incq	%r12
.Ltmp39:
	movq	64(%rsp), %r11
	addq	%r11, %rdx
	movq	-8(%rsp), %rbp
	addq	%r11, %rbp
	cmpq	-32(%rsp), %r12
.Ltmp40:
	jne	.LBB0_1
.Ltmp41:
	popq	%rbx
	.cfi_def_cfa_offset 48
	popq	%r12
.Ltmp42:
	.cfi_def_cfa_offset 40
	popq	%r13
	.cfi_def_cfa_offset 32
	popq	%r14
	.cfi_def_cfa_offset 24
	popq	%r15
	.cfi_def_cfa_offset 16
	popq	%rbp
	.cfi_def_cfa_offset 8
	vzeroupper
	retq
.Ltmp43:
.Lfunc_end0:
	.size	tmac_avx2_product_b2_g64_float16_stored_pairs_r32_t1_u1_i8, .Lfunc_end0-tmac_avx2_product_b2_g64_float16_stored_pairs_r32_t1_u1_i8
	.cfi_endproc

	.section	.text.tvm.fp16.conv,"ax",@progbits
	.weak	__truncsfhf2
	.p2align	4
	.type	__truncsfhf2,@function
__truncsfhf2:
.Lfunc_begin1:
	.cfi_startproc
	vmovd	%xmm0, %eax
	movl	%eax, %edx
	andl	$2147483647, %edx
	leal	-947912704(%rdx), %ecx
	leal	-1199570944(%rdx), %esi
	cmpl	%esi, %ecx
	jae	.LBB1_5
	movl	%eax, %edx
	shrl	$13, %edx
	movl	%eax, %esi
	andl	$8191, %esi
	cmpl	$4097, %esi
	jb	.LBB1_3
	addl	$-114687, %edx
	movl	%edx, %ecx
	jmp	.LBB1_13
.LBB1_5:
	cmpl	$2139095041, %edx
	jb	.LBB1_7
	movl	%eax, %ecx
	shrl	$13, %ecx
	andl	$511, %ecx
	orl	$32256, %ecx
	jmp	.LBB1_13
.LBB1_3:
	leal	-114688(%rdx), %ecx
	cmpl	$4096, %esi
	jne	.LBB1_13
	andl	$1, %edx
	addl	%edx, %ecx
	jmp	.LBB1_13
.LBB1_7:
	movl	$31744, %ecx
	cmpl	$1199570943, %edx
	ja	.LBB1_13
	xorl	%ecx, %ecx
	cmpl	$754974720, %edx
	jb	.LBB1_13
	shrl	$23, %edx
	movl	%eax, %ecx
	andl	$8388607, %ecx
	orl	$8388608, %ecx
	leal	-81(%rdx), %esi
	shlxl	%esi, %ecx, %esi
	xorl	%edi, %edi
	testl	%esi, %esi
	setne	%dil
	movb	$113, %sil
	subb	%dl, %sil
	shrxl	%esi, %ecx, %edx
	movl	%edx, %ecx
	shrl	$13, %ecx
	andl	$8191, %edx
	orl	%edi, %edx
	cmpl	$4097, %edx
	jb	.LBB1_11
	incl	%ecx
	jmp	.LBB1_13
.LBB1_11:
	cmpl	$4096, %edx
	jne	.LBB1_13
	movl	%ecx, %edx
	andl	$1, %edx
	addl	%edx, %ecx
.LBB1_13:
	shrl	$16, %eax
	andl	$32768, %eax
	orl	%ecx, %eax
	vpinsrw	$0, %eax, %xmm0, %xmm0
	retq
.Lfunc_end1:
	.size	__truncsfhf2, .Lfunc_end1-__truncsfhf2
	.cfi_endproc

	.weak	__extendhfsf2
	.p2align	4
	.type	__extendhfsf2,@function
__extendhfsf2:
.Lfunc_begin2:
	.cfi_startproc
	vpextrw	$0, %xmm0, %eax
	movl	%eax, %ecx
	andl	$32767, %ecx
	leal	-1024(%rcx), %edx
	movzwl	%dx, %edx
	cmpl	$30719, %edx
	ja	.LBB2_2
	shll	$13, %ecx
	addl	$939524096, %ecx
	jmp	.LBB2_7
.LBB2_2:
	cmpl	$31744, %ecx
	jb	.LBB2_4
	shll	$13, %ecx
	orl	$2139095040, %ecx
	jmp	.LBB2_7
.LBB2_4:
	testl	%ecx, %ecx
	je	.LBB2_5
	movl	%ecx, %edx
	shrl	$8, %edx
	xorl	%esi, %esi
	cmpl	$256, %ecx
	setb	%sil
	cmovbl	%ecx, %edx
	leal	24(,%rsi,8), %edi
	movl	%edx, %r8d
	shrl	$4, %r8d
	cmpl	$16, %edx
	leal	20(,%rsi,8), %esi
	cmovbl	%edx, %r8d
	cmovbl	%edi, %esi
	movl	%r8d, %edx
	shrl	$2, %edx
	cmpl	$4, %r8d
	cmovbl	%r8d, %edx
	leal	-2(%rsi), %edi
	cmovbl	%esi, %edi
	movl	%edx, %esi
	negl	%esi
	cmpl	$2, %edx
	movl	$-2, %edx
	cmovbl	%esi, %edx
	addl	%edi, %edx
	leal	-8(%rdx), %esi
	shlxl	%esi, %ecx, %esi
	xorl	$8388608, %esi
	shll	$23, %edx
	movl	$1124073472, %ecx
	subl	%edx, %ecx
	orl	%esi, %ecx
	jmp	.LBB2_7
.LBB2_5:
	xorl	%ecx, %ecx
.LBB2_7:
	andl	$32768, %eax
	shll	$16, %eax
	orl	%ecx, %eax
	vmovd	%eax, %xmm0
	retq
.Lfunc_end2:
	.size	__extendhfsf2, .Lfunc_end2-__extendhfsf2
	.cfi_endproc

	.section	.debug_loc,"",@progbits
.Ldebug_loc0:
	.quad	.Lfunc_begin0-.Lfunc_begin0
	.quad	.Ltmp6-.Lfunc_begin0
	.short	1
	.byte	84
	.quad	.Ltmp6-.Lfunc_begin0
	.quad	.Lfunc_end0-.Lfunc_begin0
	.short	4
	.byte	243
	.byte	1
	.byte	84
	.byte	159
	.quad	0
	.quad	0
.Ldebug_loc1:
	.quad	.Lfunc_begin0-.Lfunc_begin0
	.quad	.Ltmp4-.Lfunc_begin0
	.short	1
	.byte	81
	.quad	.Ltmp4-.Lfunc_begin0
	.quad	.Lfunc_end0-.Lfunc_begin0
	.short	5
	.byte	119
	.byte	88
	.byte	148
	.byte	8
	.byte	159
	.quad	0
	.quad	0
.Ldebug_loc2:
	.quad	.Lfunc_begin0-.Lfunc_begin0
	.quad	.Ltmp7-.Lfunc_begin0
	.short	1
	.byte	82
	.quad	.Ltmp7-.Lfunc_begin0
	.quad	.Lfunc_end0-.Lfunc_begin0
	.short	4
	.byte	243
	.byte	1
	.byte	82
	.byte	159
	.quad	0
	.quad	0
.Ldebug_loc3:
	.quad	.Lfunc_begin0-.Lfunc_begin0
	.quad	.Ltmp5-.Lfunc_begin0
	.short	1
	.byte	88
	.quad	.Ltmp5-.Lfunc_begin0
	.quad	.Lfunc_end0-.Lfunc_begin0
	.short	4
	.byte	243
	.byte	1
	.byte	88
	.byte	159
	.quad	0
	.quad	0
.Ldebug_loc4:
	.quad	.Lfunc_begin0-.Lfunc_begin0
	.quad	.Ltmp2-.Lfunc_begin0
	.short	1
	.byte	89
	.quad	.Ltmp2-.Lfunc_begin0
	.quad	.Lfunc_end0-.Lfunc_begin0
	.short	4
	.byte	243
	.byte	1
	.byte	89
	.byte	159
	.quad	0
	.quad	0
.Ldebug_loc5:
	.quad	.Ltmp0-.Lfunc_begin0
	.quad	.Ltmp4-.Lfunc_begin0
	.short	2
	.byte	113
	.byte	0
	.quad	.Ltmp4-.Lfunc_begin0
	.quad	.Lfunc_end0-.Lfunc_begin0
	.short	3
	.byte	119
	.byte	88
	.byte	6
	.quad	0
	.quad	0
.Ldebug_loc6:
	.quad	.Ltmp2-.Lfunc_begin0
	.quad	.Ltmp3-.Lfunc_begin0
	.short	1
	.byte	89
	.quad	.Ltmp3-.Lfunc_begin0
	.quad	.Ltmp7-.Lfunc_begin0
	.short	3
	.byte	17
	.byte	0
	.byte	159
	.quad	.Ltmp7-.Lfunc_begin0
	.quad	.Ltmp8-.Lfunc_begin0
	.short	1
	.byte	92
	.quad	.Ltmp8-.Lfunc_begin0
	.quad	.Ltmp9-.Lfunc_begin0
	.short	1
	.byte	93
	.quad	.Ltmp9-.Lfunc_begin0
	.quad	.Ltmp10-.Lfunc_begin0
	.short	3
	.byte	17
	.byte	0
	.byte	159
	.quad	.Ltmp10-.Lfunc_begin0
	.quad	.Ltmp11-.Lfunc_begin0
	.short	1
	.byte	94
	.quad	.Ltmp11-.Lfunc_begin0
	.quad	.Ltmp12-.Lfunc_begin0
	.short	3
	.byte	17
	.byte	0
	.byte	159
	.quad	.Ltmp37-.Lfunc_begin0
	.quad	.Ltmp38-.Lfunc_begin0
	.short	1
	.byte	94
	.quad	.Ltmp38-.Lfunc_begin0
	.quad	.Ltmp39-.Lfunc_begin0
	.short	5
	.byte	124
	.byte	0
	.byte	53
	.byte	36
	.byte	159
	.quad	.Ltmp39-.Lfunc_begin0
	.quad	.Ltmp42-.Lfunc_begin0
	.short	1
	.byte	92
	.quad	0
	.quad	0
.Ldebug_loc7:
	.quad	.Ltmp10-.Lfunc_begin0
	.quad	.Ltmp11-.Lfunc_begin0
	.short	6
	.byte	102
	.byte	147
	.byte	32
	.byte	100
	.byte	147
	.byte	32
	.quad	0
	.quad	0
.Ldebug_loc8:
	.quad	.Ltmp12-.Lfunc_begin0
	.quad	.Ltmp19-.Lfunc_begin0
	.short	1
	.byte	104
	.quad	.Ltmp19-.Lfunc_begin0
	.quad	.Ltmp28-.Lfunc_begin0
	.short	1
	.byte	105
	.quad	.Ltmp28-.Lfunc_begin0
	.quad	.Ltmp34-.Lfunc_begin0
	.short	1
	.byte	104
	.quad	0
	.quad	0
.Ldebug_loc9:
	.quad	.Ltmp14-.Lfunc_begin0
	.quad	.Ltmp15-.Lfunc_begin0
	.short	1
	.byte	108
	.quad	.Ltmp15-.Lfunc_begin0
	.quad	.Ltmp16-.Lfunc_begin0
	.short	1
	.byte	109
	.quad	.Ltmp16-.Lfunc_begin0
	.quad	.Ltmp17-.Lfunc_begin0
	.short	1
	.byte	106
	.quad	.Ltmp17-.Lfunc_begin0
	.quad	.Ltmp18-.Lfunc_begin0
	.short	1
	.byte	109
	.quad	.Ltmp20-.Lfunc_begin0
	.quad	.Ltmp21-.Lfunc_begin0
	.short	1
	.byte	109
	.quad	.Ltmp21-.Lfunc_begin0
	.quad	.Ltmp22-.Lfunc_begin0
	.short	1
	.byte	106
	.quad	.Ltmp24-.Lfunc_begin0
	.quad	.Ltmp25-.Lfunc_begin0
	.short	1
	.byte	106
	.quad	.Ltmp25-.Lfunc_begin0
	.quad	.Ltmp26-.Lfunc_begin0
	.short	1
	.byte	107
	.quad	.Ltmp26-.Lfunc_begin0
	.quad	.Ltmp27-.Lfunc_begin0
	.short	1
	.byte	106
	.quad	.Ltmp29-.Lfunc_begin0
	.quad	.Ltmp30-.Lfunc_begin0
	.short	1
	.byte	106
	.quad	0
	.quad	0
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
	.long	.Ldebug_info_end0-.Ldebug_info_start0
.Ldebug_info_start0:
	.short	4
	.long	.debug_abbrev
	.byte	8
	.byte	1
	.long	.Linfo_string0
	.short	2
	.long	.Linfo_string1
	.long	.Lline_table_start0
	.long	.Linfo_string2

	.quad	.Lfunc_begin0
	.long	.Lfunc_end0-.Lfunc_begin0
	.byte	2
	.quad	.Lfunc_begin0
	.long	.Lfunc_end0-.Lfunc_begin0
	.byte	1
	.byte	87
	.long	.Linfo_string3

	.byte	3
	.byte	1
	.byte	85
	.long	243
	.byte	4
	.long	.Ldebug_loc0
	.long	243
	.byte	4
	.long	.Ldebug_loc1
	.long	243
	.byte	5
	.long	.Ldebug_loc2
	.long	.Linfo_string5
	.long	255
	.byte	5
	.long	.Ldebug_loc3
	.long	.Linfo_string7
	.long	255
	.byte	5
	.long	.Ldebug_loc4
	.long	.Linfo_string8
	.long	255
	.byte	6
	.byte	2
	.byte	145
	.byte	56
	.long	.Linfo_string9
	.long	255
	.byte	6
	.byte	3
	.byte	145
	.asciz	"\300"
	.long	.Linfo_string10
	.long	255
	.byte	6
	.byte	3
	.byte	145
	.asciz	"\310"
	.long	.Linfo_string11
	.long	255
	.byte	6
	.byte	3
	.byte	145
	.asciz	"\320"
	.long	.Linfo_string12
	.long	255
	.byte	6
	.byte	3
	.byte	145
	.asciz	"\330"
	.long	.Linfo_string13
	.long	255
	.byte	7
	.long	.Ldebug_loc5
	.long	243
	.byte	8
	.long	.Ldebug_loc6
	.long	.Linfo_string14
	.long	255
	.byte	7
	.long	.Ldebug_loc7
	.long	262
	.byte	7
	.long	.Ldebug_loc8
	.long	274
	.byte	8
	.long	.Ldebug_loc9
	.long	.Linfo_string14
	.long	286
	.byte	0
	.byte	9
	.long	248
	.byte	10
	.long	.Linfo_string4
	.byte	7
	.byte	1
	.byte	10
	.long	.Linfo_string6
	.byte	5
	.byte	8
	.byte	9
	.long	267
	.byte	10
	.long	.Linfo_string15
	.byte	4
	.byte	64
	.byte	9
	.long	279
	.byte	10
	.long	.Linfo_string16
	.byte	5
	.byte	32
	.byte	10
	.long	.Linfo_string17
	.byte	5
	.byte	32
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
	.asciz	"tmac_avx2_product_b2_g64_float16_stored_pairs_r32_t1_u1_i8"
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
	.asciz	"float32x16"
.Linfo_string16:
	.asciz	"int16x16"
.Linfo_string17:
	.asciz	"int8x32"
	.section	.debug_pubnames,"",@progbits
	.long	.LpubNames_end0-.LpubNames_start0
.LpubNames_start0:
	.short	2
	.long	.Lcu_begin0
	.long	294
	.long	42
	.asciz	"tmac_avx2_product_b2_g64_float16_stored_pairs_r32_t1_u1_i8"
	.long	0
.LpubNames_end0:
	.section	.debug_pubtypes,"",@progbits
	.long	.LpubTypes_end0-.LpubTypes_start0
.LpubTypes_start0:
	.short	2
	.long	.Lcu_begin0
	.long	294
	.long	248
	.asciz	"uint8"
	.long	255
	.asciz	"int64"
	.long	267
	.asciz	"float32x16"
	.long	279
	.asciz	"int16x16"
	.long	286
	.asciz	"int8x32"
	.long	0
.LpubTypes_end0:
	.section	".note.GNU-stack","",@progbits
	.section	.debug_line,"",@progbits
.Lline_table_start0:
