if(NOT kiln_has_everything)
  return()
endif()
