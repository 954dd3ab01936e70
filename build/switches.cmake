# CMake includes this right after the project() of the library that a preset steers, so that a parent
# which forces one of that library's options cannot undo a variant. WHEELSET_DEFINES holds NAME=VALUE
# for each option.

message(STATUS "wheelset: the options of ${PROJECT_NAME} are set")
set(_wheelset_defines "$ENV{WHEELSET_DEFINES}")
foreach(_wheelset_define IN LISTS _wheelset_defines)
  string(REGEX MATCH "^([^=]+)=(.*)$" _ "${_wheelset_define}")
  set(_wheelset_name "${CMAKE_MATCH_1}")
  set(_wheelset_value "${CMAKE_MATCH_2}")
  if((${_wheelset_name} AND NOT _wheelset_value) OR (_wheelset_value AND NOT ${_wheelset_name}))
    message(STATUS "wheelset: forced: ${_wheelset_name}=${${_wheelset_name}}")
    set(${_wheelset_name} "${_wheelset_value}" CACHE BOOL "" FORCE)
    unset(${_wheelset_name})
  endif()
endforeach()
