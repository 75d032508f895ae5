add_subdirectory(train)
