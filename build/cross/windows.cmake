# Windows, with mingw-w64.
set(CMAKE_SYSTEM_NAME Windows)
include("${CMAKE_CURRENT_LIST_DIR}/common.cmake")

# A Windows extension module links to Python: to python3.dll if it keeps to the stable ABI.
list(APPEND CMAKE_FIND_ROOT_PATH "$ENV{WHEELSET_CROSS_PYTHON}")
set(libraries "$ENV{WHEELSET_CROSS_PYTHON}/libs")
file(GLOB versioned "${libraries}/python3?*.lib")
foreach(prefix Python Python3 PYTHON)
  if(SKBUILD_SABI_COMPONENT)
    set(${prefix}_SABI_LIBRARY "${libraries}/python3.lib" CACHE FILEPATH "" FORCE)
  endif()
  set(${prefix}_LIBRARY "${versioned}" CACHE FILEPATH "" FORCE)
endforeach()
