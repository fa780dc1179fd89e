-- Three studies of modelled cards, as format 1 stored them. Never regenerate this file.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('v3.2.0.a');
CREATE TABLE studies (
	study_id INTEGER NOT NULL, 
	study_name VARCHAR(512) NOT NULL, 
	PRIMARY KEY (study_id)
);
INSERT INTO "studies" VALUES(1,'old');
INSERT INTO "studies" VALUES(2,'old-audit');
INSERT INTO "studies" VALUES(3,'old-roofline');
CREATE TABLE study_directions (
	study_direction_id INTEGER NOT NULL, 
	direction VARCHAR(8) NOT NULL, 
	study_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	PRIMARY KEY (study_direction_id), 
	UNIQUE (study_id, objective), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_directions" VALUES(1,'MAXIMIZE',1,0);
INSERT INTO "study_directions" VALUES(2,'MAXIMIZE',2,0);
INSERT INTO "study_directions" VALUES(3,'MAXIMIZE',3,0);
CREATE TABLE study_system_attributes (
	study_system_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_system_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_system_attributes" VALUES(3,1,'fleetsearch:fault:000000000','{"card":"GPU-modelled-0","card_name":"vm:0","shape":[384,512,512],"fault":{"kind":"poisoned","message":"CUDA error 700","code":700},"time":1798883182.3295403,"verdict":"failing shape","control":false}');
INSERT INTO "study_system_attributes" VALUES(4,1,'fleetsearch:fault:000000001','{"card":"GPU-modelled-0","card_name":"vm:0","shape":[384,512,512],"fault":{"kind":"poisoned","message":"CUDA error 700","code":700},"time":1798883182.9355588,"verdict":"failing shape","control":false}');
CREATE TABLE study_user_attributes (
	study_user_attribute_id INTEGER NOT NULL, 
	study_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (study_user_attribute_id), 
	UNIQUE (study_id, "key"), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "study_user_attributes" VALUES(1,1,'fleetsearch','{"kind":"search","backend":"tests.modelled:Modelled","dtype":"bf16","model":"Modelled GPU","device_kind":"gpu","format":1,"created":1798883182.2427623,"peak_tflops":null,"bandwidth_gbs":null,"sm_count":null,"settings":{"m":"128:512:128","n":"512","k":"512","sampler":"grid","objective":"burst","seed":"0"},"versions":{"fleetsearch":"0.1.0","python":"3.11.7","ray":"2.61.0","optuna":"5.1.0"},"method":{"timing":"Back-to-back products, on random operands, rotated so that the cache is cold. A rate is 2MNK over the mean time.","answers":"Where the backend shows its output: poisoned first, then checked by a checksum over every element and by sampled elements against float64.","burst":"Samples of 4 ms or one product, each after a rest of at least 80 ms.","sustained":"Continuous load until the rate has settled, for at most 60 s, then 2 s of samples.","headline":"The finalists are compared on the same cards. The winner is then measured afresh on all cards at once, and the figure is that of the card chosen beforehand."},"reference":[512,512,512]}');
INSERT INTO "study_user_attributes" VALUES(4,1,'headline','{"burst":{"measurement":{"shape":[128,512,512],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-0","seconds":7.55754461111508e-7,"error":3.098879291478521e-9,"samples":10,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":1997.9414622557233,"power_w":104.11707548855328,"temperature_c":40.09897320211703,"throttle":0},"top_clock_mhz":1999.9259359925804,"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"settled":null,"dropped":false},"card_name":"vm:0","tflops":88.79717878383573,"interval":[88.797178508664,88.79717905900748],"peak_tflops":null,"ceiling_tflops":null,"share_of_peak":null,"share_of_ceiling":null,"tflops_per_watt":null,"flags":["answers not checked"]},"sustained":{"measurement":{"shape":[128,512,512],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-0","seconds":8.882055529257192e-7,"error":0.000016028736692075642,"samples":8,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":1700.000000004885,"power_w":699.9999999902302,"temperature_c":49.8880652093853,"throttle":4},"top_clock_mhz":1700.00000008298,"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"settled":true,"dropped":false},"card_name":"vm:0","tflops":75.55555555687043,"interval":[75.55434449676478,75.55676661697608],"peak_tflops":null,"ceiling_tflops":null,"share_of_peak":null,"share_of_ceiling":null,"tflops_per_watt":0.10793650793989279,"flags":["answers not checked"]},"finalists":[{"shape":[128,512,512],"backend":"tests.modelled:Modelled","tflops":88.79716833956283},{"shape":[256,512,512],"backend":"tests.modelled:Modelled","tflops":88.79712772493991},{"shape":[512,512,512],"backend":"tests.modelled:Modelled","tflops":88.79656753752538}],"cards":[{"shape":[128,512,512],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-0","seconds":7.55754461111508e-7,"error":3.098879291478521e-9,"samples":10,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":1997.9414622557233,"power_w":104.11707548855328,"temperature_c":40.09897320211703,"throttle":0},"top_clock_mhz":1999.9259359925804,"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"settled":null,"dropped":false},{"shape":[128,512,512],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-0","seconds":8.882055529257192e-7,"error":0.000016028736692075642,"samples":8,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":1700.000000004885,"power_w":699.9999999902302,"temperature_c":49.8880652093853,"throttle":4},"top_clock_mhz":1700.00000008298,"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"settled":true,"dropped":false}],"notes":[]}');
INSERT INTO "study_user_attributes" VALUES(5,1,'cards','{"GPU-modelled-0":{"device":{"uuid":"GPU-modelled-0","model":"Modelled GPU","dtype":"bf16","kind":"gpu","host":"vm","index":0,"sm_count":null,"capability":null,"memory_bytes":1073741824,"cache_bytes":null,"max_clock_mhz":2000.0,"alignment":[1,1,1],"tiles":[],"versions":{},"notes":[]},"state":"ready","reason":"","wrong_answers":0}}');
INSERT INTO "study_user_attributes" VALUES(6,1,'stop_reason','"every shape was tried"');
INSERT INTO "study_user_attributes" VALUES(7,2,'fleetsearch','{"kind":"audit","backend":"tests.modelled:Modelled","dtype":"bf16","model":"Modelled GPU","device_kind":"gpu","format":1,"created":1798883187.7268004,"peak_tflops":null,"bandwidth_gbs":null,"sm_count":null,"settings":{},"versions":{"fleetsearch":"0.1.0","python":"3.11.7","ray":"2.61.0","optuna":"5.1.0"},"method":{"timing":"Back-to-back products, on random operands, rotated so that the cache is cold. A rate is 2MNK over the mean time.","verdicts":"A card warns at 3% below the median of like cards and outside their spread, and fails at 10% below. At least two measurements must agree.","load":"All cards at once, on the same shapes and inputs, for 9 s: a warm-up and two measurements. Two more follow on all cards if any card looks slow."},"reference":null}');
INSERT INTO "study_user_attributes" VALUES(8,2,'cards','{"GPU-modelled-0":{"device":{"uuid":"GPU-modelled-0","model":"Modelled GPU","dtype":"bf16","kind":"gpu","host":"vm","index":0,"sm_count":null,"capability":null,"memory_bytes":1073741824,"cache_bytes":null,"max_clock_mhz":2000.0,"alignment":[1,1,1],"tiles":[],"versions":{},"notes":[]},"state":"ready","reason":"","wrong_answers":0},"GPU-modelled-1":{"device":{"uuid":"GPU-modelled-1","model":"Modelled GPU","dtype":"bf16","kind":"gpu","host":"vm","index":1,"sm_count":null,"capability":null,"memory_bytes":1073741824,"cache_bytes":null,"max_clock_mhz":2000.0,"alignment":[1,1,1],"tiles":[],"versions":{},"notes":[]},"state":"ready","reason":"","wrong_answers":0},"GPU-modelled-2":{"device":{"uuid":"GPU-modelled-2","model":"Modelled GPU","dtype":"bf16","kind":"gpu","host":"vm","index":2,"sm_count":null,"capability":null,"memory_bytes":1073741824,"cache_bytes":null,"max_clock_mhz":2000.0,"alignment":[1,1,1],"tiles":[],"versions":{},"notes":[]},"state":"ready","reason":"","wrong_answers":0}}');
INSERT INTO "study_user_attributes" VALUES(9,2,'sections','{"audit":{"passed":false,"cards":[{"device":{"uuid":"GPU-modelled-0","model":"Modelled GPU","dtype":"bf16","kind":"gpu","host":"vm","index":0,"sm_count":null,"capability":null,"memory_bytes":1073741824,"cache_bytes":null,"max_clock_mhz":2000.0,"alignment":[1,1,1],"tiles":[],"versions":{},"notes":[]},"verdict":"pass","reasons":["answers not checked","unknown: Xid, row remaps"],"tflops":98.09077117263003,"of_median":1.0,"bandwidth_gbs":null,"answers_checked":false,"reading":{"sm_clock_mhz":2000.0,"power_w":699.9999999991173,"temperature_c":50.97966525937632,"throttle":0},"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"rounds_tflops":[98.09077117263003,98.09077117263003,98.09077117263003,98.09077117263003],"outputs":[],"outputs_compared":0},{"device":{"uuid":"GPU-modelled-1","model":"Modelled GPU","dtype":"bf16","kind":"gpu","host":"vm","index":1,"sm_count":null,"capability":null,"memory_bytes":1073741824,"cache_bytes":null,"max_clock_mhz":2000.0,"alignment":[1,1,1],"tiles":[],"versions":{},"notes":[]},"verdict":"pass","reasons":["answers not checked","unknown: Xid, row remaps"],"tflops":98.09077117263003,"of_median":1.0,"bandwidth_gbs":null,"answers_checked":false,"reading":{"sm_clock_mhz":2000.0,"power_w":699.9999999991173,"temperature_c":50.97966525937632,"throttle":0},"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"rounds_tflops":[98.09077117263003,98.09077117263003,98.09077117263003,98.09077117263003],"outputs":[],"outputs_compared":0},{"device":{"uuid":"GPU-modelled-2","model":"Modelled GPU","dtype":"bf16","kind":"gpu","host":"vm","index":2,"sm_count":null,"capability":null,"memory_bytes":1073741824,"cache_bytes":null,"max_clock_mhz":2000.0,"alignment":[1,1,1],"tiles":[],"versions":{},"notes":[]},"verdict":"fail","reasons":["the rate, 78.47 TFLOP/s, is 20.0% below the median of 3 like cards","answers not checked","unknown: Xid, row remaps"],"tflops":78.47261693810395,"of_median":0.7999999999999993,"bandwidth_gbs":null,"answers_checked":false,"reading":{"sm_clock_mhz":2000.0,"power_w":699.9999999992218,"temperature_c":51.01764121306353,"throttle":0},"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"rounds_tflops":[78.47261693810395,78.47261693810395,78.47261693810395,78.47261693810395],"outputs":[],"outputs_compared":0}],"findings":[],"shapes":{"Modelled GPU":[[8192,8192,8192],[8192,16384,2048]]},"study":"old-audit","backend":"tests.modelled:Modelled","labels":["Modelled GPU, bf16, tests.modelled:Modelled backend"],"load_s":9.0}}');
INSERT INTO "study_user_attributes" VALUES(10,2,'stop_reason','"it was complete"');
INSERT INTO "study_user_attributes" VALUES(11,3,'fleetsearch','{"kind":"roofline","backend":"tests.modelled:Modelled","dtype":"bf16","model":"Modelled GPU","device_kind":"gpu","format":1,"created":1798883191.0145168,"peak_tflops":null,"bandwidth_gbs":null,"sm_count":null,"settings":{},"versions":{"fleetsearch":"0.1.0","python":"3.11.7","ray":"2.61.0","optuna":"5.1.0"},"method":{"timing":"Back-to-back products, on random operands, rotated so that the cache is cold. A rate is 2MNK over the mean time.","answers":"Where the backend shows its output: poisoned first, then checked by a checksum over every element and by sampled elements against float64.","burst":"Samples of 4 ms or one product, each after a rest of at least 80 ms."},"reference":null}');
INSERT INTO "study_user_attributes" VALUES(12,3,'cards','{"GPU-modelled-0":{"device":{"uuid":"GPU-modelled-0","model":"Modelled GPU","dtype":"bf16","kind":"gpu","host":"vm","index":0,"sm_count":null,"capability":null,"memory_bytes":1073741824,"cache_bytes":null,"max_clock_mhz":2000.0,"alignment":[1,1,1],"tiles":[],"versions":{},"notes":[]},"state":"ready","reason":"","wrong_answers":0}}');
INSERT INTO "study_user_attributes" VALUES(13,3,'sections','{"roofline":{"device":{"uuid":"GPU-modelled-0","model":"Modelled GPU","dtype":"bf16","kind":"gpu","host":"vm","index":0,"sm_count":null,"capability":null,"memory_bytes":1073741824,"cache_bytes":null,"max_clock_mhz":2000.0,"alignment":[1,1,1],"tiles":[],"versions":{},"notes":[]},"compute":{"bf16":{"shape":[8192,8192,8192],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-0","seconds":0.01108101562368,"error":0.0,"samples":5,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":2000.0,"power_w":111.66053378229914,"temperature_c":40.20854107772911,"throttle":0},"top_clock_mhz":2000.0,"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"settled":null,"dropped":false}},"memory_gbs":null,"cache_gbs":null,"sweep":[],"operators":[],"notes":["the memory bandwidth could not be measured with this backend and device","bf16: answers not checked"],"study":"old-roofline","label":"Modelled GPU, bf16, tests.modelled:Modelled backend","shapes":[]}}');
INSERT INTO "study_user_attributes" VALUES(14,3,'stop_reason','"it was complete"');
CREATE TABLE trial_heartbeats (
	trial_heartbeat_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	heartbeat DATETIME NOT NULL, 
	PRIMARY KEY (trial_heartbeat_id), 
	UNIQUE (trial_id), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_intermediate_values (
	trial_intermediate_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	step INTEGER NOT NULL, 
	intermediate_value FLOAT, 
	intermediate_value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_intermediate_value_id), 
	UNIQUE (trial_id, step), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
CREATE TABLE trial_params (
	param_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	param_name VARCHAR(512), 
	param_value FLOAT, 
	distribution_json TEXT, 
	PRIMARY KEY (param_id), 
	UNIQUE (trial_id, param_name), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_params" VALUES(1,1,'m',128.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 128, "low": 128, "high": 512}}');
INSERT INTO "trial_params" VALUES(2,1,'n',512.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 512, "high": 512}}');
INSERT INTO "trial_params" VALUES(3,1,'k',512.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 512, "high": 512}}');
INSERT INTO "trial_params" VALUES(4,2,'m',256.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 128, "low": 128, "high": 512}}');
INSERT INTO "trial_params" VALUES(5,2,'n',512.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 512, "high": 512}}');
INSERT INTO "trial_params" VALUES(6,2,'k',512.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 512, "high": 512}}');
INSERT INTO "trial_params" VALUES(7,3,'m',384.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 128, "low": 128, "high": 512}}');
INSERT INTO "trial_params" VALUES(8,3,'n',512.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 512, "high": 512}}');
INSERT INTO "trial_params" VALUES(9,3,'k',512.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 512, "high": 512}}');
INSERT INTO "trial_params" VALUES(10,4,'m',512.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 128, "low": 128, "high": 512}}');
INSERT INTO "trial_params" VALUES(11,4,'n',512.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 512, "high": 512}}');
INSERT INTO "trial_params" VALUES(12,4,'k',512.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 512, "high": 512}}');
INSERT INTO "trial_params" VALUES(13,5,'m',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 8192, "high": 8192}}');
INSERT INTO "trial_params" VALUES(14,5,'n',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 8192, "low": 8192, "high": 16384}}');
INSERT INTO "trial_params" VALUES(15,5,'k',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 6144, "low": 2048, "high": 8192}}');
INSERT INTO "trial_params" VALUES(16,6,'m',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 8192, "high": 8192}}');
INSERT INTO "trial_params" VALUES(17,6,'n',16384.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 8192, "low": 8192, "high": 16384}}');
INSERT INTO "trial_params" VALUES(18,6,'k',2048.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 6144, "low": 2048, "high": 8192}}');
INSERT INTO "trial_params" VALUES(19,7,'m',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 8192, "high": 8192}}');
INSERT INTO "trial_params" VALUES(20,7,'n',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 8192, "low": 8192, "high": 16384}}');
INSERT INTO "trial_params" VALUES(21,7,'k',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 6144, "low": 2048, "high": 8192}}');
INSERT INTO "trial_params" VALUES(22,8,'m',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 8192, "high": 8192}}');
INSERT INTO "trial_params" VALUES(23,8,'n',16384.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 8192, "low": 8192, "high": 16384}}');
INSERT INTO "trial_params" VALUES(24,8,'k',2048.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 6144, "low": 2048, "high": 8192}}');
INSERT INTO "trial_params" VALUES(25,9,'m',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 8192, "high": 8192}}');
INSERT INTO "trial_params" VALUES(26,9,'n',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 8192, "low": 8192, "high": 16384}}');
INSERT INTO "trial_params" VALUES(27,9,'k',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 6144, "low": 2048, "high": 8192}}');
INSERT INTO "trial_params" VALUES(28,10,'m',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 8192, "high": 8192}}');
INSERT INTO "trial_params" VALUES(29,10,'n',16384.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 8192, "low": 8192, "high": 16384}}');
INSERT INTO "trial_params" VALUES(30,10,'k',2048.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 6144, "low": 2048, "high": 8192}}');
INSERT INTO "trial_params" VALUES(31,11,'m',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 8192, "high": 8192}}');
INSERT INTO "trial_params" VALUES(32,11,'n',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 8192, "high": 8192}}');
INSERT INTO "trial_params" VALUES(33,11,'k',8192.0,'{"name": "IntDistribution", "attributes": {"log": false, "step": 1, "low": 8192, "high": 8192}}');
CREATE TABLE trial_system_attributes (
	trial_system_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_system_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_system_attributes" VALUES(1,1,'fleetsearch:trial','{"number":0,"shape":[128,512,512],"started":1798883182.3191454,"finished":1798883182.3251798,"measurement":{"shape":[128,512,512],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-0","seconds":8.8458429148684e-7,"error":0.000033745426774514365,"samples":3,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":1706.9229532989918,"power_w":686.1540934020167,"temperature_c":41.81519691749296,"throttle":4},"top_clock_mhz":1706.9229532989918,"health":null,"settled":null,"dropped":false},"reference_tflops":75.86797744183828,"verdict":null,"fault":""}');
INSERT INTO "trial_system_attributes" VALUES(2,2,'fleetsearch:trial','{"number":1,"shape":[256,512,512],"started":1798883182.3252792,"finished":1798883182.3275359,"measurement":{"shape":[256,512,512],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-0","seconds":1.7692403694857073e-6,"error":0.00003341230644401229,"samples":3,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":1706.8540543318904,"power_w":686.2918913362191,"temperature_c":41.81983439053425,"throttle":4},"top_clock_mhz":1706.8540543318904,"health":null,"settled":null,"dropped":false},"reference_tflops":75.86797744183828,"verdict":null,"fault":""}');
INSERT INTO "trial_system_attributes" VALUES(3,3,'fleetsearch:trial','{"number":2,"shape":[384,512,512],"started":1798883182.3276098,"finished":1798883183.5503201,"measurement":null,"reference_tflops":null,"verdict":"failing shape","fault":"384x512x512 on vm:0 (GPU-modelled-0): poisoned: CUDA error 700 [failing shape]; 384x512x512 on vm:0 (GPU-modelled-0): poisoned: CUDA error 700 [failing shape]"}');
INSERT INTO "trial_system_attributes" VALUES(4,4,'fleetsearch:trial','{"number":3,"shape":[512,512,512],"started":1798883183.5507755,"finished":1798883183.5538926,"measurement":{"shape":[512,512,512],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-0","seconds":3.0266669469151902e-6,"error":0.0012282294796282236,"samples":3,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":1994.0488825907714,"power_w":111.90223481845727,"temperature_c":40.01001621988212,"throttle":0},"top_clock_mhz":1994.0488825907714,"health":null,"settled":null,"dropped":false},"reference_tflops":75.86797744183828,"verdict":null,"fault":""}');
INSERT INTO "trial_system_attributes" VALUES(5,5,'fleetsearch:trial','{"number":0,"shape":[8192,8192,8192],"started":1798883187.7326622,"finished":1798883187.7326622,"measurement":{"shape":[8192,8192,8192],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-0","seconds":0.01108101562368,"error":0.0,"samples":4,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":2000.0,"power_w":699.9999998942084,"temperature_c":50.24029530609657,"throttle":0},"top_clock_mhz":2000.0,"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"settled":null,"dropped":false},"reference_tflops":null,"verdict":null,"fault":""}');
INSERT INTO "trial_system_attributes" VALUES(6,6,'fleetsearch:trial','{"number":1,"shape":[8192,16384,2048],"started":1798883187.7326622,"finished":1798883187.7326622,"measurement":{"shape":[8192,16384,2048],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-0","seconds":0.00566935683072,"error":0.0,"samples":4,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":2000.0,"power_w":699.9999999991242,"temperature_c":51.58962993950376,"throttle":0},"top_clock_mhz":2000.0,"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"settled":null,"dropped":false},"reference_tflops":null,"verdict":null,"fault":""}');
INSERT INTO "trial_system_attributes" VALUES(7,7,'fleetsearch:trial','{"number":2,"shape":[8192,8192,8192],"started":1798883187.7326622,"finished":1798883187.7326622,"measurement":{"shape":[8192,8192,8192],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-1","seconds":0.01108101562368,"error":0.0,"samples":4,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":2000.0,"power_w":699.9999998942084,"temperature_c":50.24029530609657,"throttle":0},"top_clock_mhz":2000.0,"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"settled":null,"dropped":false},"reference_tflops":null,"verdict":null,"fault":""}');
INSERT INTO "trial_system_attributes" VALUES(8,8,'fleetsearch:trial','{"number":3,"shape":[8192,16384,2048],"started":1798883187.7326622,"finished":1798883187.7326622,"measurement":{"shape":[8192,16384,2048],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-1","seconds":0.00566935683072,"error":0.0,"samples":4,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":2000.0,"power_w":699.9999999991242,"temperature_c":51.58962993950376,"throttle":0},"top_clock_mhz":2000.0,"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"settled":null,"dropped":false},"reference_tflops":null,"verdict":null,"fault":""}');
INSERT INTO "trial_system_attributes" VALUES(9,9,'fleetsearch:trial','{"number":4,"shape":[8192,8192,8192],"started":1798883187.7326622,"finished":1798883187.7326622,"measurement":{"shape":[8192,8192,8192],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-2","seconds":0.0138512695296,"error":0.0,"samples":4,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":2000.0,"power_w":699.9999999045908,"temperature_c":50.27701546839378,"throttle":0},"top_clock_mhz":2000.0,"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"settled":null,"dropped":false},"reference_tflops":null,"verdict":null,"fault":""}');
INSERT INTO "trial_system_attributes" VALUES(10,10,'fleetsearch:trial','{"number":5,"shape":[8192,16384,2048],"started":1798883187.7326622,"finished":1798883187.7326622,"measurement":{"shape":[8192,16384,2048],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-2","seconds":0.007086696038399999,"error":0.0,"samples":4,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":2000.0,"power_w":699.9999999992276,"temperature_c":51.62806745898716,"throttle":0},"top_clock_mhz":2000.0,"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"settled":null,"dropped":false},"reference_tflops":null,"verdict":null,"fault":""}');
INSERT INTO "trial_system_attributes" VALUES(11,11,'fleetsearch:trial','{"number":0,"shape":[8192,8192,8192],"started":1798883191.0183115,"finished":1798883191.0183115,"measurement":{"shape":[8192,8192,8192],"backend":"tests.modelled:Modelled","dtype":"bf16","card":"GPU-modelled-0","seconds":0.01108101562368,"error":0.0,"samples":5,"layout":"nt","kernel":"modelled","checked":false,"digest":null,"reading":{"sm_clock_mhz":2000.0,"power_w":111.66053378229914,"temperature_c":40.20854107772911,"throttle":0},"top_clock_mhz":2000.0,"health":{"ecc_corrected":null,"ecc_uncorrected":0,"xids":null,"remap_pending":null,"remap_failed":null,"other_processes":null,"lost":false},"settled":null,"dropped":false},"reference_tflops":null,"verdict":null,"fault":""}');
CREATE TABLE trial_user_attributes (
	trial_user_attribute_id INTEGER NOT NULL, 
	trial_id INTEGER, 
	"key" VARCHAR(512), 
	value_json TEXT, 
	PRIMARY KEY (trial_user_attribute_id), 
	UNIQUE (trial_id, "key"), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_user_attributes" VALUES(1,1,'card','"vm:0 (GPU-modelled-0)"');
INSERT INTO "trial_user_attributes" VALUES(2,1,'sm_clock_mhz','1706.9229532989918');
INSERT INTO "trial_user_attributes" VALUES(3,1,'kernel','"modelled"');
INSERT INTO "trial_user_attributes" VALUES(4,1,'measured_on','"Modelled GPU, bf16, tests.modelled:Modelled backend"');
INSERT INTO "trial_user_attributes" VALUES(5,2,'card','"vm:0 (GPU-modelled-0)"');
INSERT INTO "trial_user_attributes" VALUES(6,2,'sm_clock_mhz','1706.8540543318904');
INSERT INTO "trial_user_attributes" VALUES(7,2,'kernel','"modelled"');
INSERT INTO "trial_user_attributes" VALUES(8,2,'measured_on','"Modelled GPU, bf16, tests.modelled:Modelled backend"');
INSERT INTO "trial_user_attributes" VALUES(9,3,'fault','"384x512x512 on vm:0 (GPU-modelled-0): poisoned: CUDA error 700 [failing shape]; 384x512x512 on vm:0 (GPU-modelled-0): poisoned: CUDA error 700 [failing shape]"');
INSERT INTO "trial_user_attributes" VALUES(10,4,'card','"vm:0 (GPU-modelled-0)"');
INSERT INTO "trial_user_attributes" VALUES(11,4,'sm_clock_mhz','1994.0488825907714');
INSERT INTO "trial_user_attributes" VALUES(12,4,'kernel','"modelled"');
INSERT INTO "trial_user_attributes" VALUES(13,4,'measured_on','"Modelled GPU, bf16, tests.modelled:Modelled backend"');
INSERT INTO "trial_user_attributes" VALUES(14,5,'card','"vm:0 (GPU-modelled-0)"');
INSERT INTO "trial_user_attributes" VALUES(15,5,'sm_clock_mhz','2000.0');
INSERT INTO "trial_user_attributes" VALUES(16,5,'kernel','"modelled"');
INSERT INTO "trial_user_attributes" VALUES(17,5,'measured_on','"Modelled GPU, bf16, tests.modelled:Modelled backend"');
INSERT INTO "trial_user_attributes" VALUES(18,6,'card','"vm:0 (GPU-modelled-0)"');
INSERT INTO "trial_user_attributes" VALUES(19,6,'sm_clock_mhz','2000.0');
INSERT INTO "trial_user_attributes" VALUES(20,6,'kernel','"modelled"');
INSERT INTO "trial_user_attributes" VALUES(21,6,'measured_on','"Modelled GPU, bf16, tests.modelled:Modelled backend"');
INSERT INTO "trial_user_attributes" VALUES(22,7,'card','"vm:1 (GPU-modelled-1)"');
INSERT INTO "trial_user_attributes" VALUES(23,7,'sm_clock_mhz','2000.0');
INSERT INTO "trial_user_attributes" VALUES(24,7,'kernel','"modelled"');
INSERT INTO "trial_user_attributes" VALUES(25,7,'measured_on','"Modelled GPU, bf16, tests.modelled:Modelled backend"');
INSERT INTO "trial_user_attributes" VALUES(26,8,'card','"vm:1 (GPU-modelled-1)"');
INSERT INTO "trial_user_attributes" VALUES(27,8,'sm_clock_mhz','2000.0');
INSERT INTO "trial_user_attributes" VALUES(28,8,'kernel','"modelled"');
INSERT INTO "trial_user_attributes" VALUES(29,8,'measured_on','"Modelled GPU, bf16, tests.modelled:Modelled backend"');
INSERT INTO "trial_user_attributes" VALUES(30,9,'card','"vm:2 (GPU-modelled-2)"');
INSERT INTO "trial_user_attributes" VALUES(31,9,'sm_clock_mhz','2000.0');
INSERT INTO "trial_user_attributes" VALUES(32,9,'kernel','"modelled"');
INSERT INTO "trial_user_attributes" VALUES(33,9,'measured_on','"Modelled GPU, bf16, tests.modelled:Modelled backend"');
INSERT INTO "trial_user_attributes" VALUES(34,10,'card','"vm:2 (GPU-modelled-2)"');
INSERT INTO "trial_user_attributes" VALUES(35,10,'sm_clock_mhz','2000.0');
INSERT INTO "trial_user_attributes" VALUES(36,10,'kernel','"modelled"');
INSERT INTO "trial_user_attributes" VALUES(37,10,'measured_on','"Modelled GPU, bf16, tests.modelled:Modelled backend"');
INSERT INTO "trial_user_attributes" VALUES(38,11,'card','"vm:0 (GPU-modelled-0)"');
INSERT INTO "trial_user_attributes" VALUES(39,11,'sm_clock_mhz','2000.0');
INSERT INTO "trial_user_attributes" VALUES(40,11,'kernel','"modelled"');
INSERT INTO "trial_user_attributes" VALUES(41,11,'measured_on','"Modelled GPU, bf16, tests.modelled:Modelled backend"');
CREATE TABLE trial_values (
	trial_value_id INTEGER NOT NULL, 
	trial_id INTEGER NOT NULL, 
	objective INTEGER NOT NULL, 
	value FLOAT, 
	value_type VARCHAR(7) NOT NULL, 
	PRIMARY KEY (trial_value_id), 
	UNIQUE (trial_id, objective), 
	FOREIGN KEY(trial_id) REFERENCES trials (trial_id)
);
INSERT INTO "trial_values" VALUES(1,1,0,7.58648606422810161103e+01,'FINITE');
INSERT INTO "trial_values" VALUES(2,2,0,7.58617824433969758493e+01,'FINITE');
INSERT INTO "trial_values" VALUES(3,4,0,8.86901204222658776608e+01,'FINITE');
INSERT INTO "trial_values" VALUES(4,5,0,99.2248062015504,'FINITE');
INSERT INTO "trial_values" VALUES(5,6,0,9.69696969696969688322e+01,'FINITE');
INSERT INTO "trial_values" VALUES(6,7,0,99.2248062015504,'FINITE');
INSERT INTO "trial_values" VALUES(7,8,0,9.69696969696969688322e+01,'FINITE');
INSERT INTO "trial_values" VALUES(8,9,0,7.93798449612403089759e+01,'FINITE');
INSERT INTO "trial_values" VALUES(9,10,0,7.75757575757575779107e+01,'FINITE');
INSERT INTO "trial_values" VALUES(10,11,0,99.2248062015504,'FINITE');
CREATE TABLE trials (
	trial_id INTEGER NOT NULL, 
	number INTEGER, 
	study_id INTEGER, 
	state VARCHAR(8) NOT NULL, 
	datetime_start DATETIME, 
	datetime_complete DATETIME, 
	PRIMARY KEY (trial_id), 
	FOREIGN KEY(study_id) REFERENCES studies (study_id)
);
INSERT INTO "trials" VALUES(1,0,1,'COMPLETE','2027-01-02 09:46:22.319145','2027-01-02 09:46:22.325180');
INSERT INTO "trials" VALUES(2,1,1,'COMPLETE','2027-01-02 09:46:22.325279','2027-01-02 09:46:22.327536');
INSERT INTO "trials" VALUES(3,2,1,'FAIL','2027-01-02 09:46:22.327610','2027-01-02 09:46:23.550320');
INSERT INTO "trials" VALUES(4,3,1,'COMPLETE','2027-01-02 09:46:23.550776','2027-01-02 09:46:23.553893');
INSERT INTO "trials" VALUES(5,0,2,'COMPLETE','2027-01-02 09:46:27.732662','2027-01-02 09:46:27.732662');
INSERT INTO "trials" VALUES(6,1,2,'COMPLETE','2027-01-02 09:46:27.732662','2027-01-02 09:46:27.732662');
INSERT INTO "trials" VALUES(7,2,2,'COMPLETE','2027-01-02 09:46:27.732662','2027-01-02 09:46:27.732662');
INSERT INTO "trials" VALUES(8,3,2,'COMPLETE','2027-01-02 09:46:27.732662','2027-01-02 09:46:27.732662');
INSERT INTO "trials" VALUES(9,4,2,'COMPLETE','2027-01-02 09:46:27.732662','2027-01-02 09:46:27.732662');
INSERT INTO "trials" VALUES(10,5,2,'COMPLETE','2027-01-02 09:46:27.732662','2027-01-02 09:46:27.732662');
INSERT INTO "trials" VALUES(11,0,3,'COMPLETE','2027-01-02 09:46:31.018312','2027-01-02 09:46:31.018312');
CREATE TABLE version_info (
	version_info_id INTEGER NOT NULL, 
	schema_version INTEGER, 
	library_version VARCHAR(256), 
	PRIMARY KEY (version_info_id), 
	CHECK (version_info_id=1)
);
INSERT INTO "version_info" VALUES(1,12,'5.1.0');
CREATE UNIQUE INDEX ix_studies_study_name ON studies (study_name);
CREATE INDEX ix_trials_study_id ON trials (study_id);
COMMIT;
