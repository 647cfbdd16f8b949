; A built-in function for Python, gate(pass, arena, status, *arguments), that runs a program if its arguments are
; just like those of an earlier call that passed every check, and returns whether it did. See gate.py.

%pass = type { ptr, i64, ptr, i64, ptr, ptr }        ; entry, arguments, rules, frame's words, frame, the type ndarray
%rule = type { i64, ptr, i64, i64, i64, i64, ptr }   ; word, dtype or scalar, flags, bytes, is written, rank, shape
%array = type { [HEAD x i8], ptr, ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; type, data, rank, shape, _, _, dtype, flags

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

; Whether an object is an ndarray with the rule's type, layout and shape.
define i1 @follows(ptr %object, ptr %rule.at, ptr %ndarray) {
start:
  %type.at = getelementptr %array, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %fields, label %no
fields:
  %rule = load %rule, ptr %rule.at
  %array = load %array, ptr %object
  %dtype = extractvalue %array %array, 7
  %dtype.wanted = extractvalue %rule %rule, 1
  %same.dtype = icmp eq ptr %dtype, %dtype.wanted
  %flags.narrow = extractvalue %array %array, 8
  %flags = zext i32 %flags.narrow to i64
  %flags.wanted = extractvalue %rule %rule, 2
  %flags.present = and i64 %flags, %flags.wanted
  %has.flags = icmp eq i64 %flags.present, %flags.wanted
  %rank.narrow = extractvalue %array %array, 3
  %rank = zext i32 %rank.narrow to i64
  %rank.wanted = extractvalue %rule %rule, 5
  %same.rank = icmp eq i64 %rank, %rank.wanted
  %both = and i1 %same.dtype, %has.flags
  %all = and i1 %both, %same.rank
  br i1 %all, label %sides, label %no
sides:
  %shape = extractvalue %array %array, 4
  %shape.wanted = extractvalue %rule %rule, 6
  %length = shl i64 %rank, 3
  %difference = call i32 @memcmp(ptr %shape, ptr %shape.wanted, i64 %length)
  %same.shape = icmp eq i32 %difference, 0
  ret i1 %same.shape
no:
  ret i1 false
}

; Whether two arguments are arrays that share bytes, and one is written.
define i1 @clash(ptr %a, ptr %a.rule, ptr %b, ptr %b.rule) {
start:
  %x = load %rule, ptr %a.rule
  %y = load %rule, ptr %b.rule
  %a.written = extractvalue %rule %x, 4
  %b.written = extractvalue %rule %y, 4
  %written = or i64 %a.written, %b.written
  %b.word = extractvalue %rule %y, 0
  %matters = mul i64 %written, %b.word
  %harmless = icmp eq i64 %matters, 0
  br i1 %harmless, label %no, label %ranges
ranges:
  %a.first = call ptr @data(ptr %a)
  %b.first = call ptr @data(ptr %b)
  %a.bytes = extractvalue %rule %x, 3
  %b.bytes = extractvalue %rule %y, 3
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
  %pass.object = load ptr, ptr %given
  %pass.at = call ptr @data(ptr %pass.object)
  %pass = load %pass, ptr %pass.at
  %count = extractvalue %pass %pass, 1
  %rules = extractvalue %pass %pass, 2
  %words = extractvalue %pass %pass, 3
  %model = extractvalue %pass %pass, 4
  %ndarray = extractvalue %pass %pass, 5
  %arguments = getelementptr ptr, ptr %given, i64 3
  %frame = alloca i64, i64 %words
  %bytes = shl i64 %words, 3
  call ptr @memcpy(ptr %frame, ptr %model, i64 %bytes)
  %fresh = getelementptr ptr, ptr %given, i64 1
  call ptr @memcpy(ptr %frame, ptr %fresh, i64 16)  ; a frame begins with the arena and the status
  %expected = add i64 %count, 3
  %as.many = icmp eq i64 %given.count, %expected
  br i1 %as.many, label %each, label %refuse
each:
  %i = phi i64 [ 0, %start ], [ %i.next, %passed ]
  %done = icmp eq i64 %i, %count
  br i1 %done, label %run, label %look
look:
  %object.at = getelementptr ptr, ptr %arguments, i64 %i
  %object = load ptr, ptr %object.at
  %rule = getelementptr %rule, ptr %rules, i64 %i
  %word = load i64, ptr %rule
  %is.scalar = icmp eq i64 %word, 0
  br i1 %is.scalar, label %scalar, label %array
scalar:
  %earlier.at = getelementptr %rule, ptr %rule, i64 0, i32 1
  %earlier = load ptr, ptr %earlier.at
  %is.same = icmp eq ptr %object, %earlier
  br i1 %is.same, label %passed, label %refuse
array:
  %word.at = getelementptr i64, ptr %frame, i64 %word
  store ptr %object, ptr %word.at
  %follows = call i1 @follows(ptr %object, ptr %rule, ptr %ndarray)
  br i1 %follows, label %pairs, label %refuse
pairs:
  %j = phi i64 [ 0, %array ], [ %j.next, %pair ]
  %alone = icmp eq i64 %j, %i
  br i1 %alone, label %passed, label %pair
pair:
  %other.at = getelementptr ptr, ptr %arguments, i64 %j
  %other = load ptr, ptr %other.at
  %other.rule = getelementptr %rule, ptr %rules, i64 %j
  %j.next = add i64 %j, 1
  %clash = call i1 @clash(ptr %object, ptr %rule, ptr %other, ptr %other.rule)
  br i1 %clash, label %refuse, label %pairs
passed:
  %i.next = add i64 %i, 1
  br label %each
run:
  %entry = extractvalue %pass %pass, 0
  %thread = call ptr @PyEval_SaveThread()
  call void %entry(ptr %frame, i64 0, i64 1, i64 0)
  call void @PyEval_RestoreThread(ptr %thread)
  %true = call ptr @PyBool_FromLong(i64 1)
  ret ptr %true
refuse:
  %false = call ptr @PyBool_FromLong(i64 0)
  ret ptr %false
}
