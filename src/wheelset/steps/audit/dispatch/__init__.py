"""Telling code that runs only after a CPU test from code that any call reaches.

Each module builds on those before it:

program   a binary's functions, and an index of what refers to each address
blocks    one function's control-flow graph
values    what is known of a register: a constant, an argument, or an answer from the CPU
dataflow  those values, followed through one function
taint     the variables, fields and results that hold the CPU's answers, across functions
guards    on which CPUs one function leads to an instruction that they lack
exposure  the same for every function and pointer table, from the instructions upwards
leaks     the routes from the file's entry points down to those instructions
"""
