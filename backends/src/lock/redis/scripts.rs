//! The Lua scripts that Redis runs. Each is safe to send twice.
//!
//! - `KEYS[1]` is the namespace's hash, which never expires. Its fields are `epoch`, `changes` and,
//!   for each lock, `lock:<mutex>` with the value `<owner> <expiry> <ttl> <change>`. So no lock can
//!   be lost without losing the epoch too.
//! - `KEYS[2]` holds only the owner, and expires. Apps on release 0.1 use only this key. A Redis
//!   Cluster is not given it, because it refuses a script with two keys while their slot is moving.
//! - `ARGV` begins with the lock's field, its owner and its TTL in milliseconds.

use std::sync::LazyLock;

use redis::Script;

const FUNCTIONS: &str = "
    local function now()
        local time = redis.call('TIME')
        return time[1] * 1000 + math.floor(time[2] / 1000)
    end
    local function field(name) return redis.call('HGET', KEYS[1], name) end
    local function info(section, pattern)
        local text = redis.pcall('INFO', section)
        return type(text) == 'string' and string.match(text, pattern) or false
    end
    local function key_owner() return KEYS[2] and redis.call('GET', KEYS[2]) or false end
    local function reading()
        local server = info('server', 'run_id:(%w+)')
        -- This changes at each promotion, even of a server that was the master before.
        local promotion = server and info('replication', 'master_replid2:0*(%w*)') or ''
        server = server and server .. promotion
        return {field('epoch'), server, tonumber(field('changes') or 0), now()}
    end
    local function owners()
        return string.match(field(ARGV[1]) or '', '^%S+') or false, key_owner()
    end
    local function is_held_by(owner)
        local listed, keyed = owners()
        return (listed or keyed) == owner and (keyed or listed) == owner
    end
    local function hold()
        if KEYS[2] then redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3]) end
        local change = redis.call('HINCRBY', KEYS[1], 'changes', 1)
        local entry = string.format('%s %.0f %s %.0f', ARGV[2], now() + ARGV[3], ARGV[3], change)
        redis.call('HSET', KEYS[1], ARGV[1], entry)
        return 1
    end
";

macro_rules! scripts {
    ($($(#[$doc:meta])* $name:ident = $body:literal;)+) => {$(
        $(#[$doc])*
        pub static $name: LazyLock<Script> =
            LazyLock::new(|| Script::new(&[FUNCTIONS, $body].concat()));
    )+};
}

scripts! {
    READ = "return reading()";

    /// `ARGV` is the old record and the new one.
    WRITE = "if (field('epoch') or '') == ARGV[1] then redis.call('HSET', KEYS[1], 'epoch', ARGV[2]) end";

    /// `KEYS[3]` is the hash of waiters, except in a Redis Cluster.
    READ_LOCK = "
        local waiters = KEYS[3] and redis.call('HGETALL', KEYS[3]) or {}
        return {reading(), field(ARGV[1]), key_owner(), waiters}";

    /// `ARGV` continues with what `READ_LOCK` returned: the expired entry, if any, and then the
    /// epoch's record, the server's id and the count of changes.
    TAKE = "
        if is_held_by(ARGV[2]) then return 1 end
        local listed, keyed = owners()
        if (field(ARGV[1]) or '') ~= ARGV[4] or (keyed and keyed ~= listed) then return 0 end
        local epoch, server, changes = unpack(reading())
        if (epoch or '') ~= ARGV[5] or (server or '') ~= ARGV[6] then return 0 end
        return changes >= tonumber(ARGV[7]) and hold() or 0";

    /// `ARGV[4]` is the old owner.
    REPLACE = "return (is_held_by(ARGV[4]) or is_held_by(ARGV[2])) and hold() or 0";

    /// The first write is `PERSIST`, which Redis allows even when it is out of memory. It then lets
    /// the script continue to write.
    RENEW = "
        if not is_held_by(ARGV[2]) then return 0 end
        redis.call('PERSIST', KEYS[1])
        return hold()";

    RELEASE = "
        local listed, keyed = owners()
        if listed == ARGV[2] then redis.call('HDEL', KEYS[1], ARGV[1]) end
        if keyed == ARGV[2] then redis.call('DEL', KEYS[2]) end";

    /// Removes the entries that expired before `ARGV[1]`, whose mutexes were never locked again.
    PRUNE = "
        local fields = redis.call('HGETALL', KEYS[1])
        for at = 1, #fields, 2 do
            local expiry = string.find(fields[at], '^lock:') and string.match(fields[at + 1], ' (%d+)')
            if expiry and tonumber(expiry) < tonumber(ARGV[1]) then
                redis.call('HDEL', KEYS[1], fields[at])
            end
        end";

    /// `KEYS[1]` is the hash of waiters, whose values are `<first> <latest>`. `ARGV` is the app and
    /// the hash's TTL.
    ADD_WAITER = "
        local latest = string.format('%.0f', now())
        local first = string.match(field(ARGV[1]) or latest, '%d+')
        redis.call('HSET', KEYS[1], ARGV[1], first .. ' ' .. latest)
        redis.call('PEXPIRE', KEYS[1], ARGV[2])";
}
