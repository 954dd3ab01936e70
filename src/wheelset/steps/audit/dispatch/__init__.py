"""Telling code that runs only after a CPU test from code that any call reaches.

Each module builds on those before it:

features     what each bit of the CPU's answers proves
values       what is known of a register: for each value or bit, the features that it proves
program      a binary's functions, and an index of what refers to each address
system       what the CPU, the operating system and the C runtimes answer
blocks       one function's control-flow graph
state        the registers and memory at one place in a function
machine      the effect of one operation on a state; `calls` has that of a call
interpreter  a `run` of one function: the features that are proven at each call
detection    the functions and variables that hold the CPU's answers, found by running them
graph        what refers to each function and table of pointers
routes       the search from an instruction back to an entry point, past no test of its feature
certainty    whether a branch in a function could be a CPU test
leaks        the verdict on each instruction
"""
