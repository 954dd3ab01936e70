/* The source of src/wheelset/shipped/loader/cpuid.bin. A test checks that the two agree.
 *
 * void probe(uint32_t registers[4]): runs one instruction with eax and ecx from the array, and
 * stores eax, ebx, ecx and edx in it. XGETBV faults unless CPUID reports OSXSAVE.
 */
        .intel_syntax noprefix

        .org 0                  /* CPUID, System V calling convention */
        mov rcx, rdi
        .org 3                  /* CPUID, Windows */
        mov r8, rcx
        mov r9, rbx
        mov eax, [r8]
        mov ecx, [r8 + 8]
        cpuid
store:  mov [r8], eax
        mov [r8 + 4], ebx
        mov [r8 + 8], ecx
        mov [r8 + 12], edx
        mov rbx, r9
        ret

        .org 48                 /* XGETBV, System V */
        mov rcx, rdi
        .org 51                 /* XGETBV, Windows */
        mov r8, rcx
        mov r9, rbx
        mov ecx, [r8 + 8]
        xgetbv
        jmp store
