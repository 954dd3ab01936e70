# What every cross toolchain file shares. wheelset sets the variables, and puts the programs on PATH.
set(CMAKE_SYSTEM_PROCESSOR "$ENV{WHEELSET_CROSS_PROCESSOR}")
foreach(tool AR RANLIB STRIP)
  if(DEFINED ENV{${tool}})
    find_program(CMAKE_${tool} "$ENV{${tool}}" NO_CMAKE_FIND_ROOT_PATH)
  endif()
endforeach()

# Headers and libraries of this machine must never be found. Packages may be: pybind11 and
# nanobind come as build requirements, and hold only source.
list(APPEND CMAKE_FIND_ROOT_PATH $ENV{WHEELSET_CROSS_SYSROOT} "$ENV{WHEELSET_CROSS_WORK}")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)

# The build runs this machine's Python, and compiles against the target's.
foreach(prefix Python Python3 PYTHON)
  set(${prefix}_INCLUDE_DIR "$ENV{WHEELSET_CROSS_INCLUDE}" CACHE PATH "" FORCE)
endforeach()
set(CMAKE_CROSSCOMPILING_EMULATOR "${CMAKE_CURRENT_LIST_DIR}/run-python-only")
set(PYBIND11_USE_CROSSCOMPILING OFF CACHE BOOL "")
