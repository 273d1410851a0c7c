cmake_minimum_required(VERSION 3.25)
project(another_project LANGUAGES CXX)

find_package(fullwarp 0.1 REQUIRED)
add_executable(attention ../attention.cpp)
target_link_libraries(attention PRIVATE fullwarp::fullwarp)
