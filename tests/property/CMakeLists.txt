foreach(name rings executor tensors names rendezvous workqueue)
    shoal_add_test(property/${name} SOURCES ${name}.c property.c)
endforeach()
