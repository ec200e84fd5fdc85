//! The Lua scripts that Redis runs. Each is safe to send twice.
//!
//! - `KEYS[1]` is the namespace's hash, which never expires. Its fields are `epoch`, `changes` and,
//!   for each lock, `lock:<mutex>` with the value `<owner> <expiry> <ttl> <change>`. So no lock can
//!   be lost without losing the epoch too.
//! - `KEYS[2]` holds only the owner, and expires. Apps on release 0.1 use only this key.
//! - `ARGV` begins with the lock's field, its owner and its TTL in milliseconds.

use std::sync::LazyLock;

use redis::Script;

const FUNCTIONS: &str = "
    local function now()
        local time = redis.call('TIME')
        return time[1] * 1000 + math.floor(time[2] / 1000)
    end
    local function field(name) return redis.call('HGET', KEYS[1], name) end
    local function reading()
        local info = redis.pcall('INFO', 'server')
        local server = type(info) == 'string' and string.match(info, 'run_id:(%w+)') or false
        return {field('epoch'), server, tonumber(field('changes') or 0), now()}
    end
    local function owners()
        return string.match(field(ARGV[1]) or '', '^%S+') or false, redis.call('GET', KEYS[2])
    end
    local function is_held_by(owner)
        local listed, keyed = owners()
        return (listed or keyed) == owner and (keyed or listed) == owner
    end
    local function hold()
        redis.call('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])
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

    /// `KEYS[3]` is the hash of waiters.
    READ_LOCK = "
        return {reading(), field(ARGV[1]), redis.call('GET', KEYS[2]), redis.call('HGETALL', KEYS[3])}";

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

    /// The first write is `PEXPIRE`, which Redis allows even when it is out of memory. It then lets
    /// the script continue to write.
    RENEW = "
        if not is_held_by(ARGV[2]) then return 0 end
        redis.call('PEXPIRE', KEYS[2], ARGV[3])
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
