add_executable(example_attention attention.cpp)
target_link_libraries(example_attention PRIVATE fullwarp::fullwarp)
add_test(NAME Example.Attention COMMAND example_attention)
set_tests_properties(Example.Attention PROPERTIES PASS_REGULAR_EXPRESSION "^2.5\n$")
