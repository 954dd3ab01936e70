cmake_minimum_required(VERSION 3.26...3.31)
project(wheelset_kernels LANGUAGES C)

# No instruction set is named here: the code follows the flags in CFLAGS.
find_package(Threads REQUIRED)
if(SKBUILD_SABI_COMPONENT)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
  set(abi USE_SABI 3.11)
else()
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
endif()

python_add_library(_cpu MODULE ${abi} WITH_SOABI
  cpu/module.c cpu/threads.c cpu/group_norm.c cpu/transpose.c cpu/linear.c)
set_target_properties(_cpu PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_link_libraries(_cpu PRIVATE Threads::Threads $<$<PLATFORM_ID:Linux>:m>)
# Windows linkers stamp the time into the file unless told not to.
if(MSVC)
  target_link_options(_cpu PRIVATE /Brepro)
elseif(MINGW)
  target_link_options(_cpu PRIVATE LINKER:--no-insert-timestamp)
endif()
install(TARGETS _cpu LIBRARY DESTINATION wheelset_kernels)

if(KERNELS_GPU)
  add_subdirectory(gpu)
endif()
