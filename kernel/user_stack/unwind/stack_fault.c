// SPDX-License-Identifier: GPL-2.0
/*
 * Maps a page of a user stack again, for a walk that can wait.
 */
#include <linux/mm.h>
#include <linux/mmu_context.h>
#include <linux/sched/mm.h>
#include <linux/unwind_eh_frame.h>
#include <linux/userfaultfd_k.h>

#define OVERDUE	(HZ / 2)

/*
 * A worker takes the page fault, since starting a read from swap can block unkillably.
 * There is one request at a time, and nobody waits behind one that is overdue.
 */
static DEFINE_SPINLOCK(request_lock);
static struct mm_struct *fault_mm;
static unsigned long fault_address, fault_deadline;

/* A fault on a file or on userfaultfd could wait for ever, so those are refused. */
static struct vm_area_struct *lock_stack_vma(struct mm_struct *mm, unsigned long addr)
{
	struct vm_area_struct *vma = lock_vma_under_rcu(mm, addr);

	if (!vma || (vma_is_anonymous(vma) && vma->vm_flags & VM_READ && !userfaultfd_armed(vma)))
		return vma;
	vma_end_read(vma);
	return NULL;
}

/* Returns whether the page had to be read, and so is not mapped yet. */
static bool try_stack_fault(struct mm_struct *mm, unsigned long addr)
{
	const unsigned int flags = FAULT_FLAG_VMA_LOCK | FAULT_FLAG_REMOTE | FAULT_FLAG_ALLOW_RETRY;
	struct vm_area_struct *vma = lock_stack_vma(mm, addr);
	vm_fault_t fault;

	if (!vma)
		return false;
	fault = handle_mm_fault(vma, addr, flags, NULL);
	if (!(fault & (VM_FAULT_RETRY | VM_FAULT_COMPLETED)))
		vma_end_read(vma);
	return fault & VM_FAULT_RETRY;
}

static void fault_in_stack(struct work_struct *work)
{
	struct mm_struct *mm = fault_mm;

	if (try_stack_fault(mm, fault_address))
		try_stack_fault(mm, fault_address);
	/* Pairs with request_fault() and unwind_stack_faults_before_walk(). */
	smp_store_release(&fault_mm, NULL);
	mmput_async(mm);
}

static DECLARE_WORK(fault_work, fault_in_stack);

/* Returns -EAGAIN if it is worth asking again soon. */
static int request_fault(struct mm_struct *mm, unsigned long addr)
{
	struct vm_area_struct *vma = lock_stack_vma(mm, addr);

	if (!vma)
		return -EFAULT;
	vma_end_read(vma);

	guard(spinlock)(&request_lock);
	/* Pairs with fault_in_stack(), which has then finished with the last request. */
	if (smp_load_acquire(&fault_mm))
		return time_before(jiffies, fault_deadline) ? -EAGAIN : -ETIMEDOUT;
	mmget(mm);
	WRITE_ONCE(fault_mm, mm);
	fault_address = addr;
	fault_deadline = jiffies + OVERDUE;
	queue_work(system_dfl_wq, &fault_work);
	return 0;
}

/* Comes before each walk, since a fault that ends during one is still worth another. */
void unwind_stack_faults_before_walk(struct unwind_stack_faults *faults, struct mm_struct *mm)
{
	/* Pairs with fault_in_stack(): once that is done, the walk sees the page. */
	faults->was_pending = faults->requested && smp_load_acquire(&fault_mm) == mm;
}

/*
 * Asks for the page at @addr, which has ended a walk, or for none if that is 0. Returns
 * whether it is worth waiting for.
 */
bool unwind_stack_faults_request(struct unwind_stack_faults *faults, struct mm_struct *mm,
				 u64 addr)
{
	int err;

	if (!addr)
		return false;
	if (addr == faults->requested)
		return faults->was_pending;
	err = request_fault(mm, addr & mm_untag_mask(mm));
	if (!err)
		faults->requested = addr;
	return !err || err == -EAGAIN;
}
