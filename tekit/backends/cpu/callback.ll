; Calls a registered function as Python, from any thread, and returns whether it raised. See `Callback` in calls.py.
;
; A ctypes callback would not do. An interrupt that is pending when it starts is raised before any `try` can catch
; it, and ctypes then prints the exception and carries on with a result that was never computed.

declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyObject_CallMethod(ptr, ptr, ptr, ...)
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare void @PyErr_Clear()
declare void @Py_DecRef(ptr)

@run = private constant [4 x i8] c"run\00"
@note_error = private constant [11 x i8] c"note_error\00"
@an_address = private constant [2 x i8] c"K\00"
@an_address_and_an_object = private constant [3 x i8] c"KN\00"

define i32 @call_python(ptr %block) {
start:
  %type.at = alloca ptr
  %error.at = alloca ptr
  %traceback.at = alloca ptr
  %callback.at = getelementptr i64, ptr %block, i64 2
  %callback = load ptr, ptr %callback.at
  %gil = call i32 @PyGILState_Ensure()
  %result = call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(ptr %callback, ptr @run, ptr @an_address, ptr %block)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %catch, label %done
catch:
  call void @PyErr_Fetch(ptr %type.at, ptr %error.at, ptr %traceback.at)
  call void @PyErr_NormalizeException(ptr %type.at, ptr %error.at, ptr %traceback.at)
  %type = load ptr, ptr %type.at
  %error = load ptr, ptr %error.at
  %traceback = load ptr, ptr %traceback.at
  call void @Py_DecRef(ptr %type)
  call void @Py_DecRef(ptr %traceback)
  %noted = call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(
    ptr %callback, ptr @note_error, ptr @an_address_and_an_object, ptr %block, ptr %error)
  call void @Py_DecRef(ptr %noted)
  call void @PyErr_Clear()  ; of a second interrupt: the call ends anyway
  br label %done
done:
  call void @Py_DecRef(ptr %result)
  call void @PyGILState_Release(i32 %gil)
  %failed = zext i1 %raised to i32
  ret i32 %failed
}
