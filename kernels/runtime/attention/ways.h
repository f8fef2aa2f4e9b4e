/* The two implementations of attention. Only tmac_attend chooses between them. */
#pragma once

#include "attention.h"

size_t tmac_decoding_workspace_bytes(const tmac_attention *work, int threads);
void tmac_attend_decoding(const tmac_attention_kernels *kernels, const tmac_attention_schedule *schedule,
                          const tmac_attention *work, void *workspace, const tmac_thread *thread);

size_t tmac_prompt_workspace_bytes(const tmac_attention_kernels *kernels, const tmac_attention *work, int threads);
void tmac_attend_prompt(const tmac_attention_kernels *kernels, const tmac_attention *work, void *workspace,
                        const tmac_thread *thread);
