# The programs are a project of their own, built against the installed package as a user's would be.
# Their point is to run under a sanitizer, so a plain build does not repeat them.
if(NOT DOUGONG_SANITIZE)
  return()
endif()

set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
add_test(NAME acl_install
         COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix})
add_test(NAME acl_programs
         COMMAND ${CMAKE_CTEST_COMMAND}
                 --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/programs programs
                 --build-generator ${CMAKE_GENERATOR} --build-noclean
                 --build-options -DCMAKE_PREFIX_PATH=${prefix} -DSANITIZE=${DOUGONG_SANITIZE}
                                 -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER} -DWERROR=${DOUGONG_WERROR}
                 --test-command ${CMAKE_CTEST_COMMAND} --output-on-failure --no-tests=error)
set_tests_properties(acl_install PROPERTIES FIXTURES_SETUP acl_prefix)
set_tests_properties(acl_programs PROPERTIES FIXTURES_REQUIRED acl_prefix)
