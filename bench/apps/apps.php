<?php
// php apps.php NAME PASSWORD ADDRESS...; ../libraries.go says what it reads and prints.

[, $name, $password] = $argv;
$addresses = array_slice($argv, 3);
$value = str_repeat('v', 100);

function check(bool $right): void
{
    if (!$right) {
        throw new Exception('a wrong reply');
    }
}

function connect(int $database, string $how = 'connect'): Redis
{
    global $addresses, $password;
    [$host, $port] = explode(':', $addresses[0]);
    $redis = new Redis();
    $redis->$how($host, (int) $port, 5, null, 0, 5, ['auth' => $password]);
    if ($database > 0) {
        $redis->select($database);
    }
    return $redis;
}

function read(Redis $redis, int $keys): void
{
    global $value;
    for ($i = 0; $i < $keys; $i++) {
        check($redis->get("cache:$i") === $value);
    }
}

// With five visitors and four addresses, each of a visitor's requests goes to the next address.
function session(int $n): void
{
    global $addresses, $password, $value;
    $visitors = 5;
    session_save_path("tcp://{$addresses[$n % count($addresses)]}?auth=$password&database=1");
    session_id('visitor' . $n % $visitors);
    session_start(['use_cookies' => false, 'cache_limiter' => '']);
    if ($n < $visitors) {
        $_SESSION['user'] = $value;
    }
    check($_SESSION['user'] === $value);
    session_write_close();
}

function laravel(int $n): void
{
    global $value;
    $sessions = connect(2);
    $key = 'session:' . $n % 5;
    check($sessions->get($key) === ($n < 5 ? false : $value));
    read(connect(1), 5);
    $sessions->setex($key, 7200, $value);
}

// The pooled connection stays in the database that it first selected.
function pooled(int $n): void
{
    read(connect($n === 0 ? 1 : 0, 'pconnect'), 1);
}

ini_set('session.save_handler', 'redis');
ini_set('redis.session.locking_enabled', $name === 'locked_session' ? '1' : '0');
$request = $name === 'locked_session' ? 'session' : $name;
for ($n = 0; fgets(STDIN) !== false; $n++) {
    $start = hrtime(true);
    $request($n);
    fwrite(STDOUT, (hrtime(true) - $start) / 1e3 . "\n");
}
