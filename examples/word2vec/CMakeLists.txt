add_executable(shoal-word2vec main.c model.c text.c vectors.c worker.c)
target_link_libraries(shoal-word2vec PRIVATE shoal_examples shoal_dependencies ZLIB::ZLIB
                      PkgConfig::SHOAL_OPENBLAS)
