# Linux on another architecture, with GCC.
set(CMAKE_SYSTEM_NAME Linux)
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")
