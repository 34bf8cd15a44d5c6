<?php
// One host's LocalSettings.php. ../mediawiki.go fills in what is between double braces.

$wgSitename = 'Benchmark';
$wgServer = 'http://localhost';
$wgScriptPath = '';
$wgSecretKey = str_repeat('0', 64);
wfLoadSkin('Vector');

$wgDBtype = 'sqlite';
$wgDBname = 'wiki';
$wgSQLiteDataDir = '{{.Data}}';
$wgCacheDirectory = '{{.Data}}/cache';
$wgUploadDirectory = '{{.Data}}/images';

// MediaWiki has no setting for the database, so it alone uses database 0.
$wgObjectCaches['redis'] = [
    'class' => 'RedisBagOStuff',
    'servers' => ['{{.Redis}}'],
    'password' => '{{.Password}}',
];
$wgMainCacheType = 'redis';
$wgMessageCacheType = 'redis';
$wgParserCacheType = 'redis';
$wgSessionCacheType = 'redis';

// Each host's settings are newer than the parser cache, which would otherwise void it.
$wgInvalidateCacheOnLocalSettingsChange = false;

// No request runs jobs, and nothing leaves this machine.
$wgJobRunRate = 0;
$wgPingback = false;
$wgEnableEmail = false;
$wgUseInstantCommons = false;
$wgEnableDnsBlacklist = false;
