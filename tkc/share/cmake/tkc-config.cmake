# The CMake package of tkc. It needs CMake 3.20 or later, and C or C++ enabled.
#
#     tkc_add_library(<target> [STATIC | SHARED | OBJECT]
#         SOURCES <file.tk>...
#         [TARGETS <name>...]               such as sm_90, gfx942 or spirv; by default sm_80
#         [SM <number>...]                  short for NVIDIA's, such as 80 90 100a
#         [DEFINES <NAME=VALUE>...]
#         [INCLUDE_DIRECTORIES <dir>...]
#         [VARIANTS <file>...]
#         [C_PREFIX <prefix>]               with one source
#         [C_LIBRARY <name>]                link the sources into <name>.h and <name>.c
#         [PTX]                             also embed PTX, for later GPUs
#         [PTXAS <program>]                 in place of the `ptxas` that tkc installs
#         [OPTIONS <argument>...])          for `tkc compile`, such as --fast-only
#
# Whatever links to <target> can include each source's header, such as "matmul.h", or <name>.h.

if(CMAKE_VERSION VERSION_LESS 3.20)
  set(tkc_FOUND FALSE)
  set(tkc_NOT_FOUND_MESSAGE "tkc needs CMake 3.20 or later, which reads depfiles for Make too")
  return()
endif()

cmake_policy(VERSION 3.20)

# In an environment, this file is <prefix>/lib/python3.X/site-packages/tkc/share/cmake/.
find_program(TKC_EXECUTABLE tkc
  HINTS "${CMAKE_CURRENT_LIST_DIR}/../../../../../../bin"
  DOC "The tkc command"
  REQUIRED)

function(tkc_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg
    "STATIC;SHARED;OBJECT;PTX"
    "C_PREFIX;C_LIBRARY;PTXAS"
    "SOURCES;TARGETS;SM;DEFINES;INCLUDE_DIRECTORIES;VARIANTS;OPTIONS")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "tkc_add_library: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  endif()
  list(LENGTH arg_SOURCES source_count)
  if(source_count EQUAL 0)
    message(FATAL_ERROR "tkc_add_library: ${target} has no SOURCES")
  elseif(DEFINED arg_C_PREFIX AND source_count GREATER 1)
    message(FATAL_ERROR "tkc_add_library: C_PREFIX needs a single source; see C_LIBRARY")
  elseif(DEFINED arg_C_PREFIX AND DEFINED arg_C_LIBRARY)
    message(FATAL_ERROR "tkc_add_library: C_LIBRARY is the prefix, so C_PREFIX has no use")
  elseif(DEFINED arg_C_LIBRARY AND NOT arg_C_LIBRARY MATCHES "^[A-Za-z_][A-Za-z0-9_]*$")
    message(FATAL_ERROR "tkc_add_library: C_LIBRARY takes a C identifier, not ${arg_C_LIBRARY}")
  endif()
  list(TRANSFORM arg_SM PREPEND sm_ OUTPUT_VARIABLE targets)
  list(APPEND targets ${arg_TARGETS})
  list(REMOVE_DUPLICATES targets)
  if(NOT targets)
    set(targets sm_80)
  endif()

  # Each image that is written, as the end of its file's name. So a target has one spelling here.
  set(images "")
  set(kinds "")
  foreach(name IN LISTS targets)
    if(name MATCHES "^sm_([0-9]+|10[03]a)$")
      set(binary cubin)
    elseif(name MATCHES "^gfx[0-9a-f]+$")
      set(binary hsaco)
    elseif(name STREQUAL "spirv")
      set(binary spv)
    else()
      message(FATAL_ERROR "tkc_add_library: ${name} is no target's name; "
        "TARGETS takes such as sm_90 gfx942 spirv, and SM such as 80 90 100a")
    endif()
    if(DEFINED arg_C_LIBRARY)
      list(APPEND images ${name}.${binary})
      list(APPEND kinds ${binary})
    endif()
    if(arg_PTX AND binary STREQUAL "cubin")
      list(APPEND images ${name}.ptx)
      list(APPEND kinds ptx)
    endif()
  endforeach()
  if(NOT DEFINED arg_C_LIBRARY)
    list(APPEND kinds c)
  endif()
  list(REMOVE_DUPLICATES kinds)
  list(JOIN kinds "," kinds)
  list(JOIN targets "," targets)
  set(flags --target "${targets}" --emit "${kinds}" ${arg_OPTIONS})
  if(DEFINED arg_C_PREFIX)
    list(APPEND flags --c-prefix "${arg_C_PREFIX}")
  endif()
  if(DEFINED arg_PTXAS)
    cmake_path(ABSOLUTE_PATH arg_PTXAS NORMALIZE)
    list(APPEND flags --ptxas "${arg_PTXAS}")
  endif()
  foreach(define IN LISTS arg_DEFINES)
    list(APPEND flags -D "${define}")
  endforeach()
  foreach(path IN LISTS arg_INCLUDE_DIRECTORIES)
    cmake_path(ABSOLUTE_PATH path NORMALIZE)
    list(APPEND flags -I "${path}")
  endforeach()
  foreach(path IN LISTS arg_VARIANTS)
    cmake_path(ABSOLUTE_PATH path NORMALIZE)
    list(APPEND flags --variants "${path}")
  endforeach()

  set(kind "")
  foreach(choice IN ITEMS STATIC SHARED OBJECT)
    if(arg_${choice})
      set(kind ${choice})
    endif()
  endforeach()
  add_library(${target} ${kind})

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.tkc")
  set(stamp "${folder}/fingerprint")
  add_custom_target(${target}_tkc_fingerprint
    COMMAND "${CMAKE_COMMAND}" "-DTKC=${TKC_EXECUTABLE}" "-DPTXAS=${arg_PTXAS}" "-DSTAMP=${stamp}"
      -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/tkc-fingerprint.cmake"
    BYPRODUCTS "${stamp}"
    COMMENT "Checking whether tkc has changed"
    VERBATIM)
  add_dependencies(${target} ${target}_tkc_fingerprint)

  set(share_jobs "")
  if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.28)
    set(share_jobs JOB_SERVER_AWARE TRUE)
  endif()

  set(manifests "")
  set(c_files "")
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(GET source STEM LAST_ONLY stem)
    set(base "${folder}/${stem}")
    # Ninja refuses a depfile that names an output which was not declared.
    list(TRANSFORM images PREPEND "${base}." OUTPUT_VARIABLE byproducts)
    set(own_c_files "")
    if(NOT DEFINED arg_C_LIBRARY)
      set(own_c_files "${base}.h" "${base}.c")
    endif()
    add_custom_command(
      OUTPUT "${base}.yaml" ${own_c_files}
      BYPRODUCTS ${byproducts}
      COMMAND "${TKC_EXECUTABLE}" compile "${source}" -o "${folder}" ${flags} --depfile "${base}.d"
      DEPENDS "${source}" "${stamp}"
      DEPFILE "${base}.d"
      COMMENT "Compiling kernels ${stem}.tk"
      ${share_jobs}
      VERBATIM)
    list(APPEND manifests "${base}.yaml")
    list(APPEND c_files ${own_c_files})
  endforeach()
  if(DEFINED arg_C_LIBRARY)
    set(c_files "${folder}/${arg_C_LIBRARY}.h" "${folder}/${arg_C_LIBRARY}.c")
    add_custom_command(
      OUTPUT ${c_files}
      COMMAND "${TKC_EXECUTABLE}" link ${manifests} --name "${arg_C_LIBRARY}" -o "${folder}"
      DEPENDS ${manifests}
      COMMENT "Linking kernels into ${arg_C_LIBRARY}.c"
      VERBATIM)
  endif()
  target_sources(${target} PRIVATE ${manifests} ${c_files})
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if(NOT "C" IN_LIST languages)
    list(FILTER c_files INCLUDE REGEX "[.]c$")
    set_source_files_properties(${c_files} PROPERTIES LANGUAGE CXX)
  endif()

  find_package(Threads REQUIRED)
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  # Launches should be quick even in a debug build.
  target_compile_options(${target} PRIVATE -O2)
endfunction()
