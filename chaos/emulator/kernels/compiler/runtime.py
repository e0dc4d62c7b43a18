"""The LLVM functions that every kernel has: the loop over its grid, and parts of its checks."""

from .abi import Region, header_word, region_word
from .writer import POINTER

ENTRY = "launch"

RUNTIME = f"""
@nowhere = internal constant [{len(Region._fields)} x i64] zeroinitializer

define internal ptr @find_region(ptr %regions, i64 %count, i64 %address) noinline {{
first:
  br label %test
test:
  %number = phi i64 [0, %first], [%following, %compare]
  %more = icmp ult i64 %number, %count
  br i1 %more, label %compare, label %unknown
compare:
  %region = getelementptr [{len(Region._fields)} x i64], ptr %regions, i64 %number
  %start_word = getelementptr i64, ptr %region, i64 {region_word("start")}
  %end_word = getelementptr i64, ptr %region, i64 {region_word("end")}
  %start = load i64, ptr %start_word
  %end = load i64, ptr %end_word
  %from_start = icmp sge i64 %address, %start
  %before_end = icmp slt i64 %address, %end
  %inside = and i1 %from_start, %before_end
  %following = add i64 %number, 1
  br i1 %inside, label %found, label %test
found:
  ret ptr %region
unknown:
  ret ptr @nowhere
}}

define internal i1 @write_fails(
    i1 %outside, i64 %address, i64 %row, i64 %start, i64 %row_bytes, i64 %closed) alwaysinline {{
  %has_rows = icmp ne i64 %row_bytes, 0
  %go_on = select i1 %outside, i1 false, i1 %has_rows
  br i1 %go_on, label %rows, label %storage
storage:
  ret i1 %outside
rows:
  %aimed = icmp ne i64 %row, 0
  %column = sub i64 %address, %row
  %beyond = icmp uge i64 %column, %row_bytes
  %strays = and i1 %aimed, %beyond
  %has_closed = icmp ne i64 %closed, 0
  br i1 %has_closed, label %look_up, label %open
open:
  ret i1 %strays
look_up:
  %offset = sub i64 %address, %start
  %number = udiv i64 %offset, %row_bytes
  %table = inttoptr i64 %closed to ptr
  %entry = getelementptr i8, ptr %table, i64 %number
  %flag = load i8, ptr %entry
  %is_closed = icmp ne i8 %flag, 0
  %fails = or i1 %strays, %is_closed
  ret i1 %fails
}}

define internal void @record(ptr %words, {POINTER} %pointer) cold noinline {{
  %place = getelementptr i64, ptr %words, i64 {header_word("address")}
  store {POINTER} %pointer, ptr %place
  ret void
}}

define i32 @{ENTRY}(ptr %words) {{
start:
  %grid = load [3 x i64], ptr %words
  %nx = extractvalue [3 x i64] %grid, 0
  %ny = extractvalue [3 x i64] %grid, 1
  %nz = extractvalue [3 x i64] %grid, 2
  %nyz = mul i64 %ny, %nz
  %count = mul i64 %nx, %nyz
  br label %test
test:
  %done = phi i64 [0, %start], [%following, %run]
  %more = icmp slt i64 %done, %count
  br i1 %more, label %run, label %passed
run:
  %x = udiv i64 %done, %nyz
  %yz = urem i64 %done, %nyz
  %y = udiv i64 %yz, %nz
  %z = urem i64 %yz, %nz
  %site = call i32 @program(ptr %words, i64 %x, i64 %y, i64 %z)
  %following = add i64 %done, 1
  %ok = icmp eq i32 %site, 0
  br i1 %ok, label %test, label %failed
passed:
  ret i32 0
failed:
  %px = insertvalue [3 x i64] poison, i64 %x, 0
  %pxy = insertvalue [3 x i64] %px, i64 %y, 1
  %pxyz = insertvalue [3 x i64] %pxy, i64 %z, 2
  %place = getelementptr i64, ptr %words, i64 {header_word("program_x")}
  store [3 x i64] %pxyz, ptr %place
  ret i32 %site
}}
"""
