# Builds a static libjpeg-turbo for the wheels, and installs it in $JPEG_ROOT.
# Usage: cmake -P .ci/libjpeg.cmake. Sources that are already in $JPEG_ROOT/source are used as they are.
set(CMAKE_EXECUTE_PROCESS_COMMAND_ECHO STDOUT)
set(root "$ENV{JPEG_ROOT}")
if(NOT root)
  message(FATAL_ERROR "Set JPEG_ROOT to the folder to install in")
endif()

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

if(NOT EXISTS ${root}/source)
  run(git clone --depth 1 --branch 3.1.3 https://github.com/libjpeg-turbo/libjpeg-turbo ${root}/source)
endif()
run(${CMAKE_COMMAND} -S ${root}/source -B ${root}/build -DCMAKE_BUILD_TYPE=Release
  -DCMAKE_INSTALL_PREFIX=${root} -DCMAKE_INSTALL_LIBDIR=${root}/lib
  -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DENABLE_SHARED=OFF -DREQUIRE_SIMD=ON -DWITH_CRT_DLL=ON
  -DWITH_TURBOJPEG=OFF)
run(${CMAKE_COMMAND} --build ${root}/build --config Release --parallel 4 --target install)
