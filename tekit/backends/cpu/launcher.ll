; Runs task(closure, first, last, worker) over the steps of a parallel loop, on numba's threads.
;
; Each worker owns an equal share of the steps, so that it meets the same data on every call, and takes them in
; chunks. When its own are done it steals from the others', so one slow core does not hold up the rest.
; internals.py defines @run_on_pool, and threads.py @claim_pool and @release_pool.

%job = type { ptr, ptr, i64, i64, ptr }  ; task, closure, steps in a chunk, workers, shares
%share = type { i64, i64, [112 x i8] }   ; next step, end, and padding that keeps shares off each other's cache lines

declare i64 @llvm.smin.i64(i64, i64)

define void @launch(ptr %task, ptr %closure, i64 %steps, i64 %threads) {
start:
  %job = alloca %job
  %workers = call i64 @llvm.smin.i64(i64 %steps, i64 %threads)
  %several = icmp sgt i64 %workers, 1
  br i1 %several, label %claim, label %alone
claim:  ; some of numba's pools end the process if two launches overlap, so the second runs alone
  %free = call i1 @claim_pool()
  br i1 %free, label %prepare, label %alone
alone:
  call void %task(ptr %closure, i64 0, i64 %steps, i64 0)
  ret void
prepare:
  %shares = alloca %share, i64 %workers, align 128
  br label %divide
divide:
  %worker = phi i64 [ 0, %prepare ], [ %following, %divide ]
  %first = phi i64 [ 0, %prepare ], [ %end, %divide ]
  %following = add i64 %worker, 1
  %scaled = mul i64 %steps, %following
  %end = udiv i64 %scaled, %workers
  %next.at = getelementptr %share, ptr %shares, i64 %worker, i32 0
  %end.at = getelementptr %share, ptr %shares, i64 %worker, i32 1
  store i64 %first, ptr %next.at
  store i64 %end, ptr %end.at
  %more = icmp slt i64 %following, %workers
  br i1 %more, label %divide, label %run
run:
  %chunks = mul i64 %workers, 32
  %small = udiv i64 %steps, %chunks
  %chunk = add i64 %small, 1
  %job.0 = insertvalue %job poison, ptr %task, 0
  %job.1 = insertvalue %job %job.0, ptr %closure, 1
  %job.2 = insertvalue %job %job.1, i64 %chunk, 2
  %job.3 = insertvalue %job %job.2, i64 %workers, 3
  %job.4 = insertvalue %job %job.3, ptr %shares, 4
  store %job %job.4, ptr %job
  call void @run_on_pool(ptr %job, i64 %threads)  ; all of them: OpenMP ends the threads that a launch leaves out
  call void @release_pool()
  ret void
}

define void @work(ptr %job.at, i64 %me) {
start:
  %job = load %job, ptr %job.at
  %task = extractvalue %job %job, 0
  %closure = extractvalue %job %job, 1
  %chunk = extractvalue %job %job, 2
  %workers = extractvalue %job %job, 3
  %shares = extractvalue %job %job, 4
  %idle = icmp sge i64 %me, %workers
  br i1 %idle, label %done, label %visit
visit:
  %turn = phi i64 [ 0, %start ], [ %next.turn, %leave ]
  %around = add i64 %me, %turn
  %owner = urem i64 %around, %workers
  %next.at = getelementptr %share, ptr %shares, i64 %owner, i32 0
  %end.at = getelementptr %share, ptr %shares, i64 %owner, i32 1
  %end = load i64, ptr %end.at
  br label %take
take:
  %first = atomicrmw add ptr %next.at, i64 %chunk monotonic
  %some = icmp slt i64 %first, %end
  br i1 %some, label %run, label %leave
run:
  %wanted = add i64 %first, %chunk
  %last = call i64 @llvm.smin.i64(i64 %wanted, i64 %end)
  call void %task(ptr %closure, i64 %first, i64 %last, i64 %me)
  br label %take
leave:
  %next.turn = add i64 %turn, 1
  %others = icmp slt i64 %next.turn, %workers
  br i1 %others, label %visit, label %done
done:
  ret void
}
