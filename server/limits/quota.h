// A fixed amount of something, such as bytes of memory, that is lent out.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <mutex>

namespace calibrant {

// Waiting leases are granted in the order in which they asked. Thread-safe, and must outlive its
// leases.
class Quota {
 public:
  // Gives back what it holds, or leaves the queue, when it is destroyed.
  class Lease {
   public:
    explicit Lease(Quota& quota) : quota_(quota) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { Resize(0); }

    // Call TryReserve and Reserve only on a lease that holds nothing.

    // Takes the amount if it is free now.
    bool TryReserve(int64_t amount);

    // Takes the amount and returns true if it is free now. Otherwise joins the queue, and
    // `on_grant` is called later, on the thread that makes room and under that thread's locks. An
    // amount over the capacity counts as the capacity.
    bool Reserve(int64_t amount, std::function<void()> on_grant);

    // Leaves the queue, and returns whether it was in it.
    bool StopWaiting();

    // Grows the lease to at least `amount`, if that much is free. It never waits, because waiting
    // while holding a lease could deadlock.
    bool TryGrow(int64_t amount);

    // Holds this much from now on, even past the capacity.
    void Resize(int64_t amount);

    bool waiting() const;

   private:
    friend class Quota;

    Quota& quota_;
    int64_t amount_ = 0;  // Held, or waited for.
    bool waiting_ = false;
    std::function<void()> on_grant_;
  };

  explicit Quota(int64_t capacity) : capacity_(capacity) {}

  int64_t capacity() const { return capacity_; }
  int64_t used() const;

 private:
  bool TakeIfFree(Lease& lease, int64_t amount);

  // Releases the lock.
  void GrantWaiting(std::unique_lock<std::mutex>& lock);

  const int64_t capacity_;
  mutable std::mutex mu_;  // Guards all below, and the leases.
  int64_t used_ = 0;
  std::list<Lease*> queue_;
};

}  // namespace calibrant
