cmake_minimum_required(VERSION 3.24)
project(feedline LANGUAGES CXX)

option(FEEDLINE_WERROR "Treat compiler warnings as errors" OFF)
option(FEEDLINE_LTO "Optimise across files, which makes rebuilding slow" ON)
option(FEEDLINE_LIBJPEG "Use libjpeg-turbo if it is installed; otherwise Pillow decodes JPEGs" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

if(FEEDLINE_LTO)
  set(lto LTO)
endif()

function(add_extension name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  nanobind_add_module(${name} FREE_THREADED NOMINSIZE ${lto} NB_SUPPRESS_WARNINGS ${sources})
  set_target_properties(${name} PROPERTIES COMPILE_WARNING_AS_ERROR ${FEEDLINE_WERROR})
  if(MSVC)
    target_compile_options(${name} PRIVATE /utf-8)
  else()
    target_compile_options(${name} PRIVATE -Wall -Wextra $<$<PLATFORM_ID:Linux>:-fno-plt>)
  endif()
  install(TARGETS ${name} LIBRARY DESTINATION feedline)
endfunction()

add_extension(_native native/bindings/*.cpp native/common/*.cpp native/csv/*.cpp
  native/example/*.cpp native/json/*.cpp native/parquet/*.cpp native/rows/*.cpp native/text/*.cpp)
target_include_directories(_native SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})

add_extension(_media native/media/*.cpp)
if(NOT MSVC)  # Fused multiplication would round the resize's weights differently on ARM.
  target_compile_options(_media PRIVATE -ffp-contract=off)
endif()
if(FEEDLINE_LIBJPEG)
  find_package(JPEG)
endif()
if(JPEG_FOUND)  # Only libjpeg-turbo crops while it decodes, and gives Pillow's pixels.
  include(CheckCXXSymbolExists)
  set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
  check_cxx_symbol_exists(jpeg_crop_scanline "stdio.h;jpeglib.h" JPEG_IS_TURBO)
endif()
if(JPEG_FOUND AND JPEG_IS_TURBO)
  target_compile_definitions(_media PRIVATE FEEDLINE_LIBJPEG)
  target_link_libraries(_media PRIVATE JPEG::JPEG)
  set_target_properties(_media PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
