-- Returns the IDs that have a lease.
return call('ZRANGE', leases, 0, -1)
