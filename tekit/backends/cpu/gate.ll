; gate(cached, arena, status, *arguments), a built-in function for Python. It runs a program if its arguments pass
; the guards of an earlier, checked call, and returns whether it did. See gate.py; internals.py defines %array.

%cached = type { ptr, i64, ptr, i64, ptr, ptr }      ; entry, arguments, guards, frame's words, frame, the type ndarray
%guard = type { i64, ptr, i64, i64, i64, i64, ptr }  ; word, dtype or scalar, flags, bytes, is written, rank, shape

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyBool_FromLong(i64)
declare i32 @memcmp(ptr, ptr, i64)
declare ptr @memcpy(ptr, ptr, i64)

define ptr @data(ptr %object) {
  %at = getelementptr %array, ptr %object, i64 0, i32 2
  %data = load ptr, ptr %at
  ret ptr %data
}

; Whether an object is an ndarray with the guard's type, layout and shape.
define i1 @matches(ptr %object, ptr %guard.at, ptr %ndarray) {
start:
  %type.at = getelementptr %array, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %fields, label %no
fields:
  %guard = load %guard, ptr %guard.at
  %array = load %array, ptr %object
  %dtype = extractvalue %array %array, 7
  %dtype.wanted = extractvalue %guard %guard, 1
  %same.dtype = icmp eq ptr %dtype, %dtype.wanted
  %flags.narrow = extractvalue %array %array, 8
  %flags = zext i32 %flags.narrow to i64
  %flags.wanted = extractvalue %guard %guard, 2
  %flags.present = and i64 %flags, %flags.wanted
  %has.flags = icmp eq i64 %flags.present, %flags.wanted
  %rank.narrow = extractvalue %array %array, 3
  %rank = zext i32 %rank.narrow to i64
  %rank.wanted = extractvalue %guard %guard, 5
  %same.rank = icmp eq i64 %rank, %rank.wanted
  %both = and i1 %same.dtype, %has.flags
  %all = and i1 %both, %same.rank
  br i1 %all, label %sides, label %no
sides:
  %shape = extractvalue %array %array, 4
  %shape.wanted = extractvalue %guard %guard, 6
  %length = shl i64 %rank, 3
  %difference = call i32 @memcmp(ptr %shape, ptr %shape.wanted, i64 %length)
  %same.shape = icmp eq i32 %difference, 0
  ret i1 %same.shape
no:
  ret i1 false
}

; Whether two arguments are arrays that share bytes, and one is written.
define i1 @overlaps(ptr %a, ptr %a.guard, ptr %b, ptr %b.guard) {
start:
  %x = load %guard, ptr %a.guard
  %y = load %guard, ptr %b.guard
  %a.written = extractvalue %guard %x, 4
  %b.written = extractvalue %guard %y, 4
  %written = or i64 %a.written, %b.written
  %b.word = extractvalue %guard %y, 0
  %matters = mul i64 %written, %b.word
  %harmless = icmp eq i64 %matters, 0
  br i1 %harmless, label %no, label %ranges
ranges:
  %a.first = call ptr @data(ptr %a)
  %b.first = call ptr @data(ptr %b)
  %a.bytes = extractvalue %guard %x, 3
  %b.bytes = extractvalue %guard %y, 3
  %a.end = getelementptr i8, ptr %a.first, i64 %a.bytes
  %b.end = getelementptr i8, ptr %b.first, i64 %b.bytes
  %a.early = icmp ult ptr %a.first, %b.end
  %b.early = icmp ult ptr %b.first, %a.end
  %overlap = and i1 %a.early, %b.early
  ret i1 %overlap
no:
  ret i1 false
}

define ptr @gate(ptr %self, ptr %given, i64 %given.count) {
start:
  %cached.object = load ptr, ptr %given
  %cached.at = call ptr @data(ptr %cached.object)
  %cached = load %cached, ptr %cached.at
  %count = extractvalue %cached %cached, 1
  %guards = extractvalue %cached %cached, 2
  %words = extractvalue %cached %cached, 3
  %template = extractvalue %cached %cached, 4
  %ndarray = extractvalue %cached %cached, 5
  %arguments = getelementptr ptr, ptr %given, i64 3
  %frame = alloca i64, i64 %words
  %bytes = shl i64 %words, 3
  call ptr @memcpy(ptr %frame, ptr %template, i64 %bytes)
  %fresh = getelementptr ptr, ptr %given, i64 1
  call ptr @memcpy(ptr %frame, ptr %fresh, i64 16)  ; a frame begins with the arena and the status
  %expected = add i64 %count, 3
  %as.many = icmp eq i64 %given.count, %expected
  br i1 %as.many, label %each, label %miss
each:
  %i = phi i64 [ 0, %start ], [ %i.next, %passed ]
  %done = icmp eq i64 %i, %count
  br i1 %done, label %run, label %look
look:
  %object.at = getelementptr ptr, ptr %arguments, i64 %i
  %object = load ptr, ptr %object.at
  %guard = getelementptr %guard, ptr %guards, i64 %i
  %word = load i64, ptr %guard
  %is.scalar = icmp eq i64 %word, 0
  br i1 %is.scalar, label %scalar, label %array
scalar:
  %earlier.at = getelementptr %guard, ptr %guard, i64 0, i32 1
  %earlier = load ptr, ptr %earlier.at
  %is.same = icmp eq ptr %object, %earlier
  br i1 %is.same, label %passed, label %miss
array:
  %word.at = getelementptr i64, ptr %frame, i64 %word
  store ptr %object, ptr %word.at
  %matches = call i1 @matches(ptr %object, ptr %guard, ptr %ndarray)
  br i1 %matches, label %pairs, label %miss
pairs:
  %j = phi i64 [ 0, %array ], [ %j.next, %pair ]
  %alone = icmp eq i64 %j, %i
  br i1 %alone, label %passed, label %pair
pair:
  %other.at = getelementptr ptr, ptr %arguments, i64 %j
  %other = load ptr, ptr %other.at
  %other.guard = getelementptr %guard, ptr %guards, i64 %j
  %j.next = add i64 %j, 1
  %overlaps = call i1 @overlaps(ptr %object, ptr %guard, ptr %other, ptr %other.guard)
  br i1 %overlaps, label %miss, label %pairs
passed:
  %i.next = add i64 %i, 1
  br label %each
run:
  %entry = extractvalue %cached %cached, 0
  %thread = call ptr @PyEval_SaveThread()
  call void %entry(ptr %frame, i64 0, i64 1, i64 0)
  call void @PyEval_RestoreThread(ptr %thread)
  %true = call ptr @PyBool_FromLong(i64 1)
  ret ptr %true
miss:
  %false = call ptr @PyBool_FromLong(i64 0)
  ret ptr %false
}
