cmake_minimum_required(VERSION 3.25)
project(engine C CXX)
find_package(kiln REQUIRED)

add_executable(engine main.c)
kiln_add_kernel(engine embed.kir)
kiln_add_kernel(engine embed.kir BACKEND vulkan NAME embed_vulkan VALUES scale=2)
