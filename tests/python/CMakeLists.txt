add_custom_target(python_tests ALL)
add_dependencies(python_tests kiln_python kiln_simulator)
kiln_add_test(python "${kiln_python_interpreter};-m;pytest;${CMAKE_CURRENT_SOURCE_DIR}"
  PYTHONPATH=${PROJECT_BINARY_DIR}/python LD_LIBRARY_PATH=$<TARGET_FILE_DIR:kiln_simulator>)
kiln_add_test(compat_python "${kiln_python_interpreter};${PROJECT_SOURCE_DIR}/tests/compat/clients/module.py"
  PYTHONPATH=${PROJECT_BINARY_DIR}/python)
kiln_add_test(compat_python_launches
  "${kiln_python_interpreter};${PROJECT_SOURCE_DIR}/tests/compat/clients/module_launches.py"
  PYTHONPATH=${PROJECT_BINARY_DIR}/python)
kiln_add_test(compat_python_constants
  "${kiln_python_interpreter};${PROJECT_SOURCE_DIR}/tests/compat/clients/constants.py" PYTHONPATH=${PROJECT_BINARY_DIR}/python)
kiln_add_test(compat_python_invariance "${kiln_python_interpreter};${PROJECT_SOURCE_DIR}/tests/compat/clients/invariance.py"
  PYTHONPATH=${PROJECT_BINARY_DIR}/python)
if(KILN_TEST_CUDA_GPU)
  kiln_add_test(python_cuda_gpu "${kiln_python_interpreter};-m;pytest;${CMAKE_CURRENT_SOURCE_DIR}/test_gpu.py"
    PYTHONPATH=${PROJECT_BINARY_DIR}/python KILN_TEST_DEVICE=cuda)
endif()
