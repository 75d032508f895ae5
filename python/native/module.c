/* shoal._native. Its state is global, so it serves one interpreter, which has a GIL. */
#include "services.h"
#include "tensor.h"

#define LIST_SERVICE(name) &name##_service,

static bool add_services(PyObject *module)
{
    static const struct service *const services[] = {EACH_SERVICE(LIST_SERVICE) NULL};

    for (const struct service *const *each = services; *each; each++) {
        PyType_Spec spec = {(*each)->type_name, sizeof(struct handle), 0, Py_TPFLAGS_BASETYPE,
                            (*each)->slots};

        if (!type_add(module, &spec, handle_type))
            return false;
    }
    return true;
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "shoal._native",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);

    if (module && !(handle_set_up(module) && dtype_set_up() && tensor_set_up(module) &&
                    add_services(module) &&
                    !PyModule_AddStringConstant(module, "__version__", shoal_version())))
        Py_CLEAR(module);
    return module;
}
