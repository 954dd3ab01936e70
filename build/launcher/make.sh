#!/bin/sh
# Usage: make.sh DIRECTORY. Writes the launcher's machine code for each architecture, with the Zig
# of the `test` dependency group. A test checks that the files here are what this writes.
set -eu
here=$(dirname "$0")
zig="${PYTHON:-python} -m ziglang"
for arch in x86_64 aarch64; do
    $zig cc -target $arch-linux-none -Oz -c -ffreestanding -fno-builtin -fno-stack-protector \
        -fno-unwind-tables -fno-asynchronous-unwind-tables -fno-jump-tables -fPIE -g0 \
        -mgeneral-regs-only "$here/launcher.c" -o "$1/$arch.o"
    $zig ld.lld --script "$here/launcher.ld" --oformat binary "$1/$arch.o" -o "$1/$arch.bin"
    rm "$1/$arch.o"
    chmod 644 "$1/$arch.bin"
done
